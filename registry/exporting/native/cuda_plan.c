/* Queues a call's work by its launch plan, as tensorc/runtime/gpu/kernel.py does.
 * Nothing here allocates or waits, so a stream may be capturing. */

enum { WORKSPACE_ALIGNMENT = 256 };

/* One call's work. Its slots are the parameters, the sizes, the temporaries and the status. */
struct work {
  struct call *call;
  const struct view *views;
  const struct tensorc_kernel *kernel;
  void *const *functions;
  int64_t (*grids)[3]; /* A launch is skipped if its first is 0. */
  uint64_t *slots;
  void *stream;
};

/* A cubin runs on the later minor versions of its major one, which may have less shared memory. */
static const struct tensorc_kernel *find_cuda_kernel(const struct call *call) {
  int device, major, minor, shared_bytes;
  if (CUDA(call, cuCtxGetDevice, &device) ||
      CUDA(call, cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, device) ||
      CUDA(call, cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, device) ||
      CUDA(call, cuDeviceGetAttribute, &shared_bytes, MAX_SHARED_BYTES_OPTIN, device))
    return NULL;
  const struct tensorc_kernel *kernels = call->variant->kernels;
  const struct tensorc_plan *too_large = NULL;
  for (int i = 0; i < call->variant->kernels_count; i++) {
    const struct tensorc_plan *plan = kernels[i].plan;
    bool loads = plan->capability / 10 == major && plan->capability % 10 <= minor;
    if (!loads || !holds(call, &kernels[i].when)) continue;
    if (plan->shared_bytes <= shared_bytes) return &kernels[i];
    too_large = plan;
  }
  if (too_large) {
    fail(call->symbol, "the kernel needs %d bytes of shared memory, and this sm_%d%d allows %d",
         too_large->shared_bytes, major, minor, shared_bytes);
    return NULL;
  }
  fail(call->symbol, "this GPU is an sm_%d%d, and the library has code for", major, minor);
  for (int i = 0; i < call->variant->kernels_count; i++)
    if (kernels[i].when.op == 'c') append(" sm_%d", kernels[i].plan->capability);
  return NULL;
}

static int find_grids(const struct work *work) {
  struct call *call = work->call;
  const struct tensorc_plan *plan = work->kernel->plan;
  for (int i = 0; i < plan->requirements_count; i++)
    if (evaluate(call, &plan->requirements[i].margin) < 0)
      return fail_with_sizes(call, "%s", work->kernel->errors[plan->requirements[i].error]);
  for (int i = 0; i < plan->launches_count; i++) {
    int64_t *grid = work->grids[i];
    for (int axis = 0; axis < 3; axis++) grid[axis] = evaluate(call, &plan->launches[i].grid[axis]);
    if (grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0) grid[0] = 0;
    for (int axis = 0; axis < 3 && grid[0]; axis++)
      if (grid[axis] > plan->max_grid[axis])
        return fail_with_sizes(
            call, "the schedule needs %" PRId64 " blocks along blockIdx.%c, but the device allows %"
            PRId64, grid[axis], "xyz"[axis], plan->max_grid[axis]);
  }
  return 0;
}

/* Returns the address of the next `bytes` of a workspace, or 0 for none. */
static uint64_t take(struct call *call, uint64_t workspace, int64_t *used, int64_t bytes) {
  if (bytes <= 0) return 0;
  uint64_t address = workspace + *used;
  *used = apply(call, '+', apply(call, '+', *used, bytes), -bytes & (WORKSPACE_ALIGNMENT - 1));
  return address;
}

/* Fills every slot but the status, and returns the bytes of the workspace that they take. It holds
 * a copy of each input that overlaps an output, and then the temporaries. */
static int64_t lay_out(const struct work *work, uint64_t workspace) {
  struct call *call = work->call;
  const struct tensorc_variant *variant = call->variant;
  const struct tensorc_plan *plan = work->kernel->plan;
  uint64_t *slot = work->slots;
  int64_t used = 0;
  for (int i = 0; i < variant->params_count; i++, slot++) {
    const struct view *view = &work->views[i];
    *slot = 0;
    if (is_scalar(&variant->params[i]))
      memcpy(slot, view->data, view->item);
    else if (needs_copy(work->call, work->kernel, work->views, i))
      *slot = take(call, workspace, &used, view->bytes);
    else if (view->bytes)
      *slot = (uintptr_t)view->data;
  }
  for (int i = 0; i < variant->sizes_count; i++) *slot++ = call->sizes[i];
  for (int i = 0; i < plan->temporaries_count; i++)
    *slot++ = take(call, workspace, &used, evaluate(call, &plan->temporaries[i]));
  return used;
}

static int status_slot(const struct tensorc_variant *variant, const struct tensorc_plan *plan) {
  return variant->params_count + variant->sizes_count + plan->temporaries_count;
}

/* The driver lays the arguments out. A packed buffer wouldn't do, since a map's offset in it
 * depends on where the architecture keeps its parameters. */
static int enqueue_launch(const struct work *work, int at) {
  const struct tensorc_launch *each = &work->kernel->plan->launches[at];
  const int64_t *grid = work->grids[at];
  struct encoded_map maps[each->maps_count + 1];
  void *args[each->slots_count + each->maps_count + 1];
  for (int i = 0; i < each->slots_count; i++) args[i] = &work->slots[each->slots[i]];
  for (int i = 0; i < each->maps_count; i++) {
    const struct tensorc_tensor_map *map = &each->maps[i];
    if (encode_map(work->call, map, work->slots[map->slot], &maps[i])) return FAILED;
    args[each->slots_count + i] = &maps[i];
  }
  return CUDA(work->call, cuLaunchKernel, work->functions[at], grid[0], grid[1], grid[2],
              each->block[0], each->block[1], each->block[2], each->shared_bytes, work->stream, args,
              NULL);
}

static int enqueue(const struct work *work, uint64_t workspace, uint64_t status) {
  const struct tensorc_variant *variant = work->call->variant;
  const struct tensorc_plan *plan = work->kernel->plan;
  lay_out(work, workspace);
  work->slots[status_slot(variant, plan)] = status;
  for (int i = 0; i < variant->params_count; i++)
    if (needs_copy(work->call, work->kernel, work->views, i) &&
        CUDA(work->call, cuMemcpyDtoDAsync_v2, work->slots[i], (uintptr_t)work->views[i].data,
             work->views[i].bytes, work->stream))
      return FAILED;
  for (int i = 0; i < plan->launches_count; i++)
    if (work->grids[i][0] && enqueue_launch(work, i)) return FAILED;
  return 0;
}
