/* Binds a step's kernel to a run's addresses, and runs a program on the CPU. */

enum { MIN_LIMITED_BYTES = 16 << 20 };

/* As in tensorc/runtime/cpu/native/scratch.ll. */
struct loan {
  uint64_t body, tasks;
  int64_t body_bytes, task_bytes, threads;
};

void tensorc_scratch_lend(const struct loan *loan);
int32_t tensorc_get_num_threads(void);

struct run {
  struct call *call; /* whose sizes are the context's values */
  struct tensorc_context *context;
  const struct view *views; /* of the inputs and outputs, where the kernels find them */
};

/* Returns NULL if the step has nothing to write. */
static const struct tensorc_bound_kernel *choose_kernel(const struct call *call,
                                                        const struct tensorc_model_step *step) {
  if (call->sizes[step->has_work] < 0) return NULL;
  const struct tensorc_bound_kernel *bound = step->kernels;
  while (bound < &step->kernels[step->kernels_count - 1] && !holds(call, &bound->kernel->when))
    bound++;
  return bound;
}

static void bind_words(const struct run *run, const struct tensorc_bound_kernel *bound,
                       uint64_t *words) {
  for (int i = 0; i < bound->words_count; i++) {
    const struct tensorc_word *word = &bound->words[i];
    words[i] = run->call->sizes[word->value];
    switch (word->region) {
      case tensorc_arena: words[i] += run->context->memory; break;
      case tensorc_weight: words[i] += run->context->weights->addresses[word->at]; break;
      case tensorc_tensor: words[i] += (uintptr_t)run->views[word->at].data; break;
      case tensorc_nowhere: break;
    }
  }
}

/* Returns the run's call, but with the step's nodes in its errors. */
static struct call call_of_step(const struct run *run, const struct tensorc_model_step *step) {
  return (struct call){step->label, run->call->variant, run->call->sizes, false};
}

/* A decoder needs a little more at each token, so memory grows by an eighth more than is needed. */
static size_t with_room(size_t bytes) { return bytes + bytes / 8; }

static void unmap_arena(struct tensorc_context *context) {
  if (context->memory_bytes) munmap((void *)(uintptr_t)context->memory, context->memory_bytes);
  context->memory = context->memory_bytes = 0;
}

static int grow_arena(const struct run *run, int64_t needed) {
  struct tensorc_context *context = run->context;
  if ((size_t)needed <= context->memory_bytes) return 0;
  /* The system may promise more than there is, and then kill the process for using it. */
  if (needed < MIN_LIMITED_BYTES || needed <= tensorc_total_memory()) {
    unmap_arena(context);
    size_t bytes = with_room(needed);
    if (bytes > HUGE_PAGE_BYTES / 2) bytes += -bytes & (HUGE_PAGE_BYTES - 1);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED) {
      madvise(memory, bytes, MADV_HUGEPAGE);
      context->memory = (uintptr_t)memory;
      context->memory_bytes = bytes;
      return 0;
    }
  }
  return fail_with_sizes(run->call, "out of memory for an arena of %" PRId64 " bytes", needed);
}

static int run_steps(const struct run *run, const struct tensorc_program *program) {
  for (int i = 0; i < program->steps_count; i++) {
    const struct tensorc_bound_kernel *bound = choose_kernel(run->call, &program->steps[i]);
    if (!bound) continue;
    uint64_t words[bound->words_count];
    bind_words(run, bound, words);
    struct call call = call_of_step(run, &program->steps[i]);
    if (check_status(&call, bound->kernel, bound->kernel->run(words))) return FAILED;
  }
  return 0;
}

/* The kernels' scratch follows the temporaries in the arena, so that no kernel allocates. */
static int run_on_cpu(const struct run *run) {
  const struct tensorc_program *program = run->context->weights->program;
  struct call *call = run->call;
  struct loan loan = {.body_bytes = call->sizes[program->scratch_bytes[0]],
                      .task_bytes = call->sizes[program->scratch_bytes[1]],
                      .threads = tensorc_get_num_threads()};
  int64_t body = call->sizes[program->arena_bytes], tasks = apply(call, '+', body, loan.body_bytes);
  int64_t end = apply(call, '+', tasks, apply(call, '*', loan.task_bytes, loan.threads));
  if (call->overflowed) return fail_with_sizes(call, "the dimensions are too large");
  if (grow_arena(run, end ? end : 1)) return FAILED; /* Even empty scratch needs an address. */
  loan.body = run->context->memory + body;
  loan.tasks = run->context->memory + tasks;
  tensorc_scratch_lend(&loan);
  int status = run_steps(run, program);
  tensorc_scratch_lend(NULL);
  return status;
}
