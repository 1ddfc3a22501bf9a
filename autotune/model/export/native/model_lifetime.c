/* Opens the weights for the best program that this machine runs, and makes and runs contexts. */

/* Returns NULL, with the message set, if none fits. A GPU that fits comes before any CPU. */
static const struct tensorc_program *find_program(const char *symbol, void **gpu) {
  const struct tensorc_kernel *all = tensorc_model.variant.kernels, *found = NULL;
  struct tensorc_variant some = {.kernels = all, .kernels_count = tensorc_model.gpus_count};
  struct call call = {symbol, &some, NULL, false};
  *gpu = NULL;
#ifdef TENSORC_CUDA
  found = find_gpu(&call, gpu);
#endif
  some.kernels += tensorc_model.gpus_count;
  some.kernels_count = tensorc_model.variant.kernels_count - tensorc_model.gpus_count;
  if (!found && some.kernels_count) found = find_cpu_kernel(&call);
  return found ? tensorc_model.programs[found - all] : NULL;
}

int tensorc_open_weights(const char *symbol, const char *path, struct tensorc_weights **result) {
  if (!result) return fail(symbol, "the pointer for the result is NULL");
  *result = NULL;
  void *gpu;
  const struct tensorc_program *program = find_program(symbol, &gpu);
  if (!program) return FAILED;
  struct tensorc_weights *weights =
      malloc(sizeof *weights + program->weights_count * sizeof *weights->addresses);
  if (!weights) return fail(symbol, "out of memory");
  *weights = (struct tensorc_weights){.program = program, .users = 1, .gpu = gpu};
  int status = open_file(symbol, path, weights);
#ifdef TENSORC_CUDA
  if (!status && gpu) status = upload_weights(&(struct call){.symbol = symbol}, weights);
#endif
  if (status)
    tensorc_close_weights(weights);
  else
    *result = weights;
  return status;
}

void tensorc_close_weights(struct tensorc_weights *weights) {
  if (!weights || --weights->users) return;
#ifdef TENSORC_CUDA
  free_on_gpu(weights->gpu, weights->device_memory);
#endif
  if (weights->mapping) munmap(weights->mapping, tensorc_model.header.file_bytes);
  free(weights);
}

const char *tensorc_target_of(const struct tensorc_weights *weights) {
  return weights ? weights->program->target : NULL;
}

int tensorc_create_context(const char *symbol, struct tensorc_weights *weights,
                           struct tensorc_context **result) {
  if (!result) return fail(symbol, "the pointer for the result is NULL");
  *result = NULL;
  if (!weights) return fail(symbol, "the weights are NULL");
  size_t values = tensorc_model.variant.sizes_count + weights->program->formulas_count;
  struct tensorc_context *context = calloc(1, sizeof *context + values * sizeof *context->values);
  if (!context) return fail(symbol, "out of memory");
  context->weights = weights;
  weights->users++;
  *result = context;
  return 0;
}

void tensorc_free_context(struct tensorc_context *context) {
  if (!context) return;
  if (!context->weights->gpu) unmap_arena(context);
#ifdef TENSORC_CUDA
  free_on_gpu(context->weights->gpu, context->memory);
#endif
  tensorc_close_weights(context->weights);
  free(context);
}

static int check_and_run(const char *symbol, struct tensorc_context *context,
                         const struct tensorc_arguments *arguments) {
  struct call call = {symbol, &tensorc_model.variant, context->values, false};
  struct view views[call.variant->params_count + 1];
  if (read_dims(&call, arguments->dims) || compute_values(&call, context->weights->program) ||
      read_tensors(&call, arguments, views))
    return FAILED;
  struct run run = {&call, context, views};
#ifdef TENSORC_CUDA
  if (context->weights->gpu) return run_on_gpu(&run, arguments);
#endif
  if (arguments->is_on_device)
    return fail(symbol, "no GPU here fits the library, so the weights were opened for the CPU");
  return run_on_cpu(&run);
}

int tensorc_run_model(const char *symbol, struct tensorc_context *context,
                      const struct tensorc_arguments *arguments) {
  if (!context) return fail(symbol, "the context is NULL");
  if (atomic_exchange(&context->is_running, true))
    return fail(symbol, "another thread is running this context; give each thread its own");
  int status = check_and_run(symbol, context, arguments);
  context->is_running = false;
  return status;
}
