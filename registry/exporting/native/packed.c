/* Packs an entry's constants into the caller's memory, and runs a call that reads them there.
 *
 * The key that says what was packed stays on the host, so a CUDA call checks it without waiting. */

enum { PACKED_ALIGNMENT = 16, PART_ALIGNMENT = 256 };

#ifdef TENSORC_CUDA
static bool is_on_gpu(const struct call *call) { return call->variant->kernels[0].plan; }
#endif

/* It is never 0, which stands for memory that holds nothing yet. */
static uint64_t key_of(const struct call *call, const struct tensorc_layout *layout) {
  uint64_t key = layout->hash;
  for (int i = 0; i < call->variant->packed_sizes_count; i++) {
    key = (key ^ call->sizes[call->variant->packed_sizes[i]]) * 0x9e3779b97f4a7c15;
    key ^= key >> 32;
  }
  return key | 1;
}

/* Sets each part's offset, and after those the bytes of them all. */
static int place_parts(struct call *call, const struct tensorc_layout *layout, int64_t *offsets) {
  offsets[0] = 0;
  for (int i = 0; i < layout->parts_count; i++) {
    const struct tensorc_part *part = &layout->parts[i];
    bool is_read = holds(call, &part->when) && !holds(call, &part->unless);
    int64_t bytes = is_read ? apply(call, '>', evaluate(call, &part->bytes), 0) : 0;
    int64_t padded = apply(call, '+', bytes, -bytes & (PART_ALIGNMENT - 1));
    offsets[i + 1] = apply(call, '+', offsets[i], padded);
  }
  return call->overflowed ? fail_with_sizes(call, "the constants are too large") : 0;
}

static int check_memory(const struct call *call, const struct tensorc_packed *packed, size_t bytes,
                        const struct view *views, bool is_packing) {
  struct view memory = {packed->data, PACKED_ALIGNMENT, bytes, NULL};
  struct span span;
  if (packed->bytes < bytes)
    return fail_with_sizes(call, "packed has %zu bytes, and the constants need %zu", packed->bytes,
                           bytes);
  if (bytes && !memory.data) return fail(call->symbol, "packed: the data pointer is NULL");
  if (!is_aligned(&memory))
    return fail(call->symbol, "packed: the data isn't aligned to %d bytes", PACKED_ALIGNMENT);
  if (!find_span(&memory, &span))
    return fail(call->symbol, "packed: the memory reaches outside the address space");
  for (int i = 0; i < call->variant->params_count; i++) {
    const struct tensorc_param *param = &call->variant->params[i];
    if ((is_packing ? param->is_constant : param->is_output) && spans_meet(&memory, &views[i]))
      return fail(call->symbol, "packed overlaps %s", param->name);
  }
  return 0;
}

/* `memory` is NULL in a query, which reads no tensor. */
static int run_stage(struct call *call, const struct tensorc_stage *stage,
                     const struct view *views, char *memory, const int64_t *offsets,
                     const struct tensorc_request *request) {
  const struct tensorc_variant *variant = stage->variant;
  const void *args[variant->params_count];
  int64_t sizes[variant->sizes_count + 1];
  for (int i = 0; i < variant->params_count; i++) {
    int at = stage->args[i], size = variant->params[i].size;
    if (size >= 0) args[i] = &sizes[size];
    else if (at >= 0) args[i] = views[at].data;
    else args[i] = memory ? memory + offsets[~at] : NULL;
  }
  for (int i = 0; i < variant->sizes_count; i++) sizes[i] = evaluate(call, &stage->sizes[i]);
#ifdef TENSORC_CUDA
  if (is_on_gpu(call)) return tensorc_call_cuda(variant, args, sizes, request);
#endif
  (void)request;
  return tensorc_call_typed(variant, args, sizes);
}

static int copy_part(const struct call *call, char *to, const struct view *from, void *stream) {
#ifdef TENSORC_CUDA
  if (is_on_gpu(call))
    return CUDA(call, cuMemcpyDtoDAsync_v2, (uintptr_t)to, (uintptr_t)from->data, from->bytes,
                stream);
#endif
  (void)call, (void)stream;
  memcpy(to, from->data, from->bytes);
  return 0;
}

static int pack(struct call *call, const struct tensorc_layout *layout,
                const struct view *views, const int64_t *offsets,
                const struct tensorc_request *request) {
  struct tensorc_packed *packed = request->packed;
  struct tensorc_request plain = {request->symbol, tensorc_plain, .stream = request->stream};
  if (check_views(call, views) ||
      check_memory(call, packed, offsets[layout->parts_count], views, true))
    return FAILED;
  packed->key = 0;
  for (int i = 0; i < layout->parts_count; i++) {
    const struct tensorc_part *part = &layout->parts[i];
    if (offsets[i + 1] == offsets[i]) continue;
    if (part->packing.variant
            ? run_stage(call, &part->packing, views, packed->data, offsets, &plain)
            : copy_part(call, (char *)packed->data + offsets[i], &views[part->copied], plain.stream))
      return FAILED;
  }
  packed->key = key_of(call, layout);
  return 0;
}

static int run_with_kernel(struct call *call, const struct tensorc_kernel *kernel,
                           const struct view *views, const struct tensorc_request *request) {
  if (!kernel) return FAILED;
  const struct tensorc_layout *layout = kernel->layout;
  const struct tensorc_packed *packed = request->packed;
  int64_t offsets[layout->parts_count + 1];
  if (place_parts(call, layout, offsets)) return FAILED;
  switch (request->form) {
    case tensorc_packed_size: *request->bytes = offsets[layout->parts_count]; return 0;
    case tensorc_pack: return pack(call, layout, views, offsets, request);
    case tensorc_workspace_size: return run_stage(call, &kernel->stage, views, NULL, NULL, request);
    default: break;
  }
  if (!packed->key)
    return fail(call->symbol, "packed holds nothing yet; fill it with %s_pack", call->variant->symbol);
  if (packed->key != key_of(call, layout))
    return fail_with_sizes(call, "packed was made for other sizes, or by another entry, export or "
                           "kind of processor; fill it with %s_pack", call->variant->symbol);
  return check_memory(call, packed, offsets[layout->parts_count], views, false) ||
         run_stage(call, &kernel->stage, views, packed->data, offsets, request);
}

/* Packing is given only the constants and their sizes, so the other tensors count as empty. */
static int read_constants(struct call *call, const void *const *args, struct view *views) {
  if (check_sizes(call)) return FAILED;
  for (int i = 0; i < call->variant->params_count; i++) {
    const struct tensorc_param *param = &call->variant->params[i];
    views[i] = (struct view){NULL, 1, 0, NULL};
    if (param->is_constant && read_view(call, param, args[i], &views[i])) return FAILED;
  }
  return 0;
}

int tensorc_call_packed(const struct tensorc_variant *variant, const void *const *args,
                        int64_t *sizes, const struct tensorc_request *request) {
  struct call call = {request->symbol, variant, sizes, false};
  struct view views[variant->params_count];
  bool is_packing = request->form == tensorc_packed_size || request->form == tensorc_pack;
  bool is_query = request->form == tensorc_packed_size || request->form == tensorc_workspace_size;
  if (is_query && !request->bytes) return fail(call.symbol, "the pointer for the result is NULL");
  if (!is_query && !request->packed) return fail(call.symbol, "packed is NULL");
  if ((is_packing ? read_constants : read_typed)(&call, args, views)) return FAILED;
#ifdef TENSORC_CUDA
  if (is_on_gpu(&call)) {
    struct context context;
    uint64_t address = is_query ? 0 : (uintptr_t)request->packed->data;
    for (int i = 0; i < variant->params_count && !address; i++)
      if (!is_scalar(&variant->params[i]) && views[i].bytes) address = (uintptr_t)views[i].data;
    if (enter_context(&call, address, &context)) return FAILED;
    int status = run_with_kernel(&call, find_cuda_kernel(&call), views, request);
    leave_context(&context);
    return status;
  }
#endif
  return run_with_kernel(&call, find_cpu_kernel(&call), views, request);
}
