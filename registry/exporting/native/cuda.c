/* Runs a call with device pointers, in the caller's workspace or in one that it allocates. */

static int run_allocating(const struct work *work, size_t bytes) {
  struct call *call = work->call;
  void *stream = work->stream;
  int32_t reported = 0;
  size_t status_bytes = work->kernel->plan->has_status ? sizeof reported : 0;
  if (!bytes && !status_bytes) return enqueue(work, 0, 0);

  int capture;
  uint64_t workspace;
  if (CUDA(call, cuStreamIsCapturing, stream, &capture)) return FAILED;
  if (capture != NOT_CAPTURING) /* The driver would refuse too, and spoil the capture. */
    return fail(call->symbol, "this call allocates and waits, so a graph can't capture it; use "
                "%s_with_workspace", call->symbol);
  if (CUDA(call, cuMemAlloc_v2, &workspace, bytes + status_bytes)) return FAILED;
  uint64_t status = workspace + bytes;
  bool failed =
      (status_bytes && CUDA(call, cuMemsetD8Async, status, 0, status_bytes, stream)) ||
      enqueue(work, workspace, status) ||
      (status_bytes && CUDA(call, cuMemcpyDtoHAsync_v2, &reported, status, status_bytes, stream));
  int result = driver.cuStreamSynchronize(stream);
  driver.cuMemFree_v2(workspace);
  return failed || check_result(call, "cuStreamSynchronize", result) ||
         check_status(call, work->kernel, reported);
}

/* Checks memory that kernels write to and that isn't a tensor. The view's item is its alignment. */
static int check_scratch(const struct work *work, const char *name, const struct view *view) {
  const struct tensorc_variant *variant = work->call->variant;
  const char *symbol = work->call->symbol;
  struct span span;
  if (!view->bytes) return 0;
  if (!is_aligned(view)) return fail(symbol, "the %s isn't aligned to %zu bytes", name, view->item);
  if (!find_span(view, &span)) return fail(symbol, "the %s reaches outside the address space", name);
  for (int i = 0; i < variant->params_count; i++)
    if (!is_scalar(&variant->params[i]) && spans_meet(view, &work->views[i]))
      return fail(symbol, "the %s overlaps %s", name, variant->params[i].name);
  return 0;
}

/* Every shape needs one if any does, so that tuning doesn't change which calls are refused. */
static bool needs_status(const struct tensorc_variant *variant) {
  for (int i = 0; i < variant->kernels_count; i++)
    if (variant->kernels[i].plan->has_status) return true;
  return false;
}

static int run_in_workspace(const struct work *work, size_t bytes,
                            const struct tensorc_request *request) {
  struct call *call = work->call;
  struct view workspace = {request->workspace, WORKSPACE_ALIGNMENT, bytes, NULL};
  struct view status = {(char *)request->status, sizeof(int32_t), 0, NULL};
  if (needs_status(call->variant)) status.bytes = status.item;
  if (bytes && !workspace.data)
    return fail_with_sizes(call, "the workspace is NULL, and the call needs %zu bytes", bytes);
  if (bytes > request->workspace_bytes)
    return fail_with_sizes(call, "the workspace has %zu bytes, and the call needs %zu",
                           request->workspace_bytes, bytes);
  if (status.bytes && !status.data)
    return fail(call->symbol, "the status is NULL, and the kernel reports failed checks there");
  if (check_scratch(work, "workspace", &workspace) || check_scratch(work, "status", &status))
    return FAILED;
  if (spans_meet(&status, &workspace)) return fail(call->symbol, "the status overlaps the workspace");
  return enqueue(work, (uintptr_t)workspace.data, (uintptr_t)status.data);
}

static int run_in_context(struct call *call, const struct view *views,
                          const struct tensorc_request *request, void *context) {
  const struct tensorc_kernel *kernel = find_cuda_kernel(call);
  if (!kernel) return FAILED;
  uint64_t slots[status_slot(call->variant, kernel->plan) + 1];
  int64_t grids[kernel->plan->launches_count + 1][3];
  struct work work = {call, views, kernel, NULL, grids, slots, request->stream};
  if (find_grids(&work)) return FAILED;
  size_t bytes = lay_out(&work, 0);
  if (call->overflowed) return fail_with_sizes(call, "the sizes are too large");
  /* A query loads the kernels too, so that it serves as the warm-up before a capture. */
  if (!(work.functions = find_functions(call, kernel->plan, context))) return FAILED;
  switch (request->form) {
    case tensorc_workspace_size: *request->bytes = bytes; return 0;
    case tensorc_with_workspace: return run_in_workspace(&work, bytes, request);
    default: return run_allocating(&work, bytes);
  }
}

static int run_on_device(struct call *call, const struct view *views,
                         const struct tensorc_request *request) {
  const struct tensorc_variant *variant = call->variant;
  uint64_t address = 0;
  for (int i = 0; i < variant->params_count; i++) {
    if (is_scalar(&variant->params[i]) || !views[i].bytes) continue;
    address = (uintptr_t)views[i].data;
    if (address % DEVICE_ALIGNMENT)
      return fail(call->symbol, "%s: the data isn't aligned to %d bytes", variant->params[i].name,
                  DEVICE_ALIGNMENT);
  }
  struct context context;
  if (enter_context(call, address, &context)) return FAILED;
  int status = run_in_context(call, views, request, context.handle);
  leave_context(&context);
  return status;
}

int tensorc_call_cuda(const struct tensorc_variant *variant, const void *const *args,
                      int64_t *sizes, const struct tensorc_request *request) {
  struct call call = {request->symbol, variant, sizes, false};
  struct view views[variant->params_count];
  if (read_typed(&call, args, views)) return FAILED;
  if (request->form == tensorc_workspace_size) {
    if (!request->bytes) return fail(call.symbol, "the pointer for the result is NULL");
    /* A tensor that has no address yet overlaps nothing, like an empty one. */
    for (int i = 0; i < variant->params_count; i++)
      if (!views[i].data) views[i].bytes = 0;
  }
  if (check_views(&call, views)) return FAILED;

  /* A plan's lengths may name integer scalars too, which follow the sizes. */
  int64_t values[variant->sizes_count + variant->params_count];
  memcpy(values, sizes, variant->sizes_count * sizeof *sizes);
  for (int i = 0; i < variant->params_count; i++) {
    DLTensor scalar = {.data = views[i].data, .dtype = variant->params[i].dtype};
    values[variant->sizes_count + i] = is_scalar(&variant->params[i]) ? integer_in(&scalar) : 0;
  }
  call.sizes = values;
  return run_on_device(&call, views, request);
}
