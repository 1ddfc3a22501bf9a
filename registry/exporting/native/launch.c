/* Runs a kernel, and keeps the promises made to it: data is aligned, it is contiguous unless the
 * kernel takes its strides, and no output overlaps another tensor. */

/* As in tensorc/runtime/abi.py. */
enum { OUT_OF_MEMORY = 1, FIRST_ERROR = 2 };

static bool is_scalar(const struct tensorc_param *param) { return !param->shape_text; }

static int check_views(const struct call *call, const struct view *views) {
  const struct tensorc_param *params = call->variant->params;
  for (int i = 0; i < call->variant->params_count; i++) {
    struct span span;
    if (views[i].bytes && !views[i].data)
      return fail(call->symbol, "%s: the data pointer is NULL", params[i].name);
    if (!find_span(&views[i], &span))
      return fail(call->symbol, "%s: the tensor reaches outside the address space", params[i].name);
    if (!params[i].is_output) continue;
    if (may_overlap_itself(&views[i]))
      return fail(call->symbol, "%s: the output's elements overlap each other", params[i].name);
    for (int other = 0; other < i; other++)
      if (params[other].is_output && may_overlap(&views[i], &views[other]))
        return fail(call->symbol, "%s: the output overlaps the output %s", params[i].name,
                    params[other].name);
  }
  return 0;
}

/* Says whether a kernel takes this view's strides, which it can only if its rows are contiguous. */
static bool takes_strides(const struct call *call, const struct tensorc_kernel *kernel,
                          const struct view *views, int at) {
  const DLTensor *tensor = views[at].strided;
  if (!tensor || !kernel->strided || !kernel->strided[at] || !is_aligned(&views[at])) return false;
  int last = tensor->ndim - 1;
  bool fits = tensor->ndim == call->variant->params[at].rank &&
              (tensor->shape[last] == 1 || tensor->strides[last] == 1);
  for (int axis = 0; axis < last; axis++)
    fits &= tensor->shape[axis] == 1 || tensor->strides[axis] >= 0;
  return fits;
}

static bool needs_copy(const struct call *call, const struct tensorc_kernel *kernel,
                       const struct view *views, int at) {
  const struct tensorc_param *params = call->variant->params;
  if (is_scalar(&params[at]) || !views[at].bytes) return false;
  if (views[at].strided ? !takes_strides(call, kernel, views, at) : !is_aligned(&views[at]))
    return true;
  /* An output that is copied is written only after the kernel has read everything. */
  for (int i = 0; i < call->variant->params_count && !params[at].is_output; i++)
    if (params[i].is_output && spans_meet(&views[at], &views[i]) &&
        !needs_copy(call, kernel, views, i))
      return true;
  return false;
}

/* Returns the kernel's twin if that spares a copy. */
static const struct tensorc_kernel *kernel_or_twin(const struct call *call,
                                                   const struct tensorc_kernel *kernel,
                                                   const struct view *views) {
  for (int i = 0; kernel->twin && i < call->variant->params_count; i++)
    if (views[i].strided && !needs_copy(call, kernel->twin, views, i)) return kernel->twin;
  return kernel;
}

/* Writes a twin's words for one parameter, which is dense if `tensor` is NULL. */
static void write_strides(uint64_t *words, struct call *call, const struct tensorc_param *param,
                          const DLTensor *tensor) {
  uint64_t dense = 1;
  for (int axis = param->rank - 2; axis >= 0; axis--) {
    dense *= evaluate(call, &param->shape[axis + 1]);
    words[axis] = tensor && tensor->shape[axis] > 1 ? (uint64_t)tensor->strides[axis] : dense;
  }
}

/* An empty tensor's other lengths may be huge, and loops would count them. */
static bool has_nothing_to_write(const struct tensorc_variant *variant, const struct view *views) {
  for (int i = 0; i < variant->params_count; i++)
    if (variant->params[i].is_output && views[i].bytes) return false;
  return true;
}

static int check_status(const struct call *call, const struct tensorc_kernel *kernel, int status) {
  if (status == 0) return 0;
  if (status == OUT_OF_MEMORY) return fail_with_sizes(call, "out of memory for scratch buffers");
  if (status >= FIRST_ERROR && status - FIRST_ERROR < kernel->errors_count)
    return fail_with_sizes(call, "%s", kernel->errors[status - FIRST_ERROR]);
  return fail(call->symbol, "the kernel returned the unknown status %d", status);
}

static int launch(struct call *call, const struct view *views) {
  const struct tensorc_kernel *kernel = find_cpu_kernel(call);
  if (!kernel || check_views(call, views)) return FAILED;
  if (has_nothing_to_write(call->variant, views)) return 0;

  const struct tensorc_variant *variant = call->variant;
  kernel = kernel_or_twin(call, kernel, views);
  int count = variant->params_count, strides_count = 0, status = 0;
  for (int i = 0; kernel->strided && i < count; i++)
    if (kernel->strided[i]) strides_count += variant->params[i].rank - 1;
  uint64_t words[count + variant->sizes_count + strides_count];
  uint64_t *strides = &words[count + variant->sizes_count];
  void *copies[count];
  memcpy(&words[count], call->sizes, variant->sizes_count * sizeof(int64_t));
  for (int i = 0; i < count; i++) {
    const struct tensorc_param *param = &variant->params[i];
    copies[i] = NULL;
    if (!status && needs_copy(call, kernel, views, i)) {
      /* The limit is read from files, which only a large copy is worth. */
      bool is_over = views[i].bytes > 16 << 20 && (int64_t)views[i].bytes > tensorc_total_memory();
      if (is_over || posix_memalign(&copies[i], 64, views[i].bytes))
        status = fail_with_sizes(call, "%s: out of memory for a copy", param->name);
      else /* an output too, since a script may read it or leave some of it as it is */
        gather(copies[i], &views[i]);
    }
    words[i] = is_scalar(param) ? 0 : (uintptr_t)(copies[i] ? copies[i] : views[i].data);
    if (is_scalar(param)) memcpy(&words[i], views[i].data, views[i].item);
    if (kernel->strided && kernel->strided[i]) {
      write_strides(strides, call, param, copies[i] ? NULL : views[i].strided);
      strides += param->rank - 1;
    }
  }

  if (!status) status = check_status(call, kernel, kernel->run(words));
  for (int i = 0; i < count; i++) {
    if (!status && copies[i] && variant->params[i].is_output) scatter(&views[i], copies[i]);
    free(copies[i]);
  }
  return status;
}
