/* Runs a program on a GPU. A context's device memory holds the arena, a status for each step,
 * copies of any tensors that are on the host, and last the temporaries of one kernel at a time. */

static void pop_gpu(void) { driver.cuCtxPopCurrent_v2(&(void *){NULL}); }

static void free_on_gpu(void *gpu, uint64_t memory) {
  if (!memory || driver.cuCtxPushCurrent_v2(gpu)) return;
  driver.cuMemFree_v2(memory);
  pop_gpu();
}

/* Returns the kernel that stands for this GPU's program, or NULL with the message set. */
static const struct tensorc_kernel *find_gpu(const struct call *call, void **gpu) {
  struct context context;
  if (enter_context(call, 0, &context)) return NULL;
  const struct tensorc_kernel *found = find_cuda_kernel(call);
  if (found && check_driver_version(call, found->plan)) found = NULL;
  if (found) *gpu = context.handle;
  leave_context(&context);
  return found;
}

static int upload_weights(struct call *call, struct tensorc_weights *weights) {
  const struct tensorc_program *program = weights->program;
  uint64_t bytes = 0;
  for (int i = 0; i < program->weights_count; i++) bytes += program->weights[i].bytes;
  if (CUDA(call, cuCtxPushCurrent_v2, weights->gpu)) return FAILED;
  int status = bytes && CUDA(call, cuMemAlloc_v2, &weights->device_memory, bytes);
  uint64_t next = weights->device_memory;
  for (int i = 0; i < program->weights_count && !status; i++) {
    const struct tensorc_weight *each = &program->weights[i];
    weights->addresses[i] = next;
    next += each->bytes;
    status = each->bytes && CUDA(call, cuMemcpyHtoDAsync_v2, weights->addresses[i],
                                 weights->mapping + each->offset, each->bytes, NULL);
  }
  int result = driver.cuStreamSynchronize(NULL);
  pop_gpu();
  madvise(weights->mapping, tensorc_model.header.file_bytes, MADV_DONTNEED);
  return status || check_result(call, "cuStreamSynchronize", result);
}

/* Where a run keeps things on the device. */
struct places {
  uint64_t statuses, temporaries;
  int64_t most_temporaries; /* in bytes, of any step */
};

/* Checks a step, loads its code and measures its temporaries. If `is_queued`, also launches it. */
static int visit_step(const struct run *run, int at, struct places *places, void *stream,
                      bool is_queued) {
  const struct tensorc_weights *weights = run->context->weights;
  const struct tensorc_model_step *step = &weights->program->steps[at];
  const struct tensorc_bound_kernel *bound = choose_kernel(run->call, step);
  if (!bound) return 0;
  const struct tensorc_plan *plan = bound->kernel->plan;
  uint64_t slots[bound->words_count + plan->temporaries_count + 1];
  int64_t grids[plan->launches_count + 1][3], used = 0;
  bind_words(run, bound, slots);

  static const struct tensorc_variant unnamed; /* A kernel's own sizes mean nothing to a user. */
  struct call call = {step->label, &unnamed, (int64_t *)&slots[bound->tensors_count], false};
  struct work work = {&call, NULL, bound->kernel, NULL, grids, slots, stream};
  if (find_grids(&work)) return append_sizes(run->call);
  uint64_t *slot = &slots[bound->words_count];
  for (int i = 0; i < plan->temporaries_count; i++)
    *slot++ = take(&call, places->temporaries, &used, evaluate(&call, &plan->temporaries[i]));
  *slot = places->statuses + at * sizeof(int32_t);
  if (call.overflowed) return fail_with_sizes(run->call, "the dimensions are too large");
  if (used > places->most_temporaries) places->most_temporaries = used;

  if (!(work.functions = find_functions(&call, plan, weights->gpu))) return FAILED;
  for (int i = 0; is_queued && i < plan->launches_count; i++)
    if (grids[i][0] && enqueue_launch(&work, i)) return FAILED;
  return 0;
}

/* Places all that a run needs in the context's memory, and returns how many bytes that takes. */
static int64_t place_on_gpu(const struct run *run, struct view *copies, struct places *places) {
  struct call *call = run->call;
  const struct tensorc_program *program = run->context->weights->program;
  uint64_t memory = run->context->memory;
  int64_t used = 0;
  take(call, memory, &used, call->sizes[program->arena_bytes]);
  places->statuses = take(call, memory, &used, (program->steps_count + 1) * sizeof(int32_t));
  for (int i = 0; copies && i < call->variant->params_count; i++)
    copies[i].data = (char *)(uintptr_t)take(call, memory, &used, copies[i].bytes);
  places->temporaries = take(call, memory, &used, places->most_temporaries);
  return used;
}

/* Does all that may load code or allocate, before any work is queued. */
static int prepare_gpu(const struct run *run, struct view *copies, struct places *places) {
  struct tensorc_context *context = run->context;
  for (int i = 0; i < context->weights->program->steps_count; i++)
    if (visit_step(run, i, places, NULL, false)) return FAILED;
  size_t needed = place_on_gpu(run, copies, places);
  if (run->call->overflowed) return fail_with_sizes(run->call, "the dimensions are too large");
  if (needed <= context->memory_bytes) return 0;
  if (context->memory) driver.cuMemFree_v2(context->memory);
  context->memory = context->memory_bytes = 0;
  uint64_t memory;
  if (CUDA(run->call, cuMemAlloc_v2, &memory, with_room(needed))) return append_sizes(run->call);
  context->memory = memory;
  context->memory_bytes = with_room(needed);
  place_on_gpu(run, copies, places);
  return 0;
}

/* `host` has the caller's tensors if the run's are copies of them, and is otherwise NULL. */
static int enqueue_run(const struct run *run, const struct view *host, struct places *places,
                       int32_t *statuses, void *stream) {
  struct call *call = run->call;
  int steps = run->context->weights->program->steps_count, inputs = tensorc_model.inputs_count;
  size_t status_bytes = (steps + 1) * sizeof *statuses;
  if (CUDA(call, cuMemsetD8Async, places->statuses, 0, status_bytes, stream)) return FAILED;
  for (int i = 0; host && i < inputs; i++)
    if (host[i].bytes && CUDA(call, cuMemcpyHtoDAsync_v2, (uintptr_t)run->views[i].data,
                              host[i].data, host[i].bytes, stream))
      return FAILED;
  for (int i = 0; i < steps; i++)
    if (visit_step(run, i, places, stream, true)) return FAILED;
  for (int i = inputs; host && i < call->variant->params_count; i++)
    if (host[i].bytes && CUDA(call, cuMemcpyDtoHAsync_v2, host[i].data,
                              (uintptr_t)run->views[i].data, host[i].bytes, stream))
      return FAILED;
  return CUDA(call, cuMemcpyDtoHAsync_v2, statuses, places->statuses, status_bytes, stream);
}

static int run_and_wait(const struct run *given, const struct tensorc_arguments *arguments) {
  const struct tensorc_program *program = given->context->weights->program;
  struct view copies[given->call->variant->params_count + 1];
  memcpy(copies, given->views, given->call->variant->params_count * sizeof *copies);
  struct run run = {given->call, given->context, copies};
  struct places places = {0};
  int32_t statuses[program->steps_count + 1];
  const struct view *host = arguments->is_on_device ? NULL : given->views;
  if (prepare_gpu(&run, host ? copies : NULL, &places)) return FAILED;
  int failed = enqueue_run(&run, host, &places, statuses, arguments->stream);
  int result = driver.cuStreamSynchronize(arguments->stream);
  if (failed || check_result(run.call, "cuStreamSynchronize", result)) return FAILED;
  for (int i = 0; i < program->steps_count; i++) {
    if (!statuses[i]) continue;
    struct call call = call_of_step(&run, &program->steps[i]);
    return check_status(&call, choose_kernel(&call, &program->steps[i])->kernel, statuses[i]);
  }
  return 0;
}

static int check_on_device(const struct run *run, void *stream) {
  const struct call *call = run->call;
  int capture, ordinal;
  for (int i = 0; i < call->variant->params_count; i++) {
    const char *name = call->variant->params[i].name;
    uint64_t address = (uintptr_t)run->views[i].data;
    if (!run->views[i].bytes) continue;
    if (address % DEVICE_ALIGNMENT)
      return fail(call->symbol, "%s: the data isn't aligned to %d bytes", name, DEVICE_ALIGNMENT);
    if (driver.cuPointerGetAttribute(&ordinal, POINTER_DEVICE, address))
      return fail(call->symbol, "%s: expected a pointer to device memory", name);
  }
  if (CUDA(call, cuStreamIsCapturing, stream, &capture)) return FAILED;
  if (capture == NOT_CAPTURING) return 0;
  return fail(call->symbol, "a run waits for its stream, so a graph can't capture it");
}

static int run_on_gpu(const struct run *run, const struct tensorc_arguments *arguments) {
  if (CUDA(run->call, cuCtxPushCurrent_v2, run->context->weights->gpu)) return FAILED;
  int status = (arguments->is_on_device && check_on_device(run, arguments->stream)) ||
               run_and_wait(run, arguments);
  pop_gpu();
  return status;
}
