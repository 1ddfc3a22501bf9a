/* Runs a call with DLPack tensors: finds the one variant that takes them, and its sizes. */

static void append_type(int rank, DLDataType dtype) {
  static const char *const kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
  append("%d-d ", rank);
  if (dtype.code == kDLBool && dtype.bits == 8)
    append("bool");
  else if (dtype.code < sizeof kinds / sizeof *kinds)
    append("%s%d", kinds[dtype.code], dtype.bits);
  else
    append("type code %d of %d bits", dtype.code, dtype.bits);
  if (dtype.lanes != 1) append("x%d", dtype.lanes);
}

static bool takes(const struct tensorc_variant *variant, const DLTensor *const *tensors,
                  int count) {
  for (int i = 0; i < count; i++) {
    if ((tensors[i] != NULL) != (i < variant->params_count)) return false;
    if (!tensors[i]) continue;
    const struct tensorc_param *param = &variant->params[i];
    if (param->is_flattened ? tensors[i]->ndim < 1 : tensors[i]->ndim != param->rank) return false;
    if (memcmp(&tensors[i]->dtype, &param->dtype, sizeof param->dtype)) return false;
  }
  return true;
}

static int fail_to_match(const char *symbol, const struct tensorc_variant *const *variants,
                         int variants_count, const DLTensor *const *tensors, int count) {
  fail(symbol, "no variant has these dtypes and ranks: (");
  for (int i = 0; i < count; i++) {
    append("%s%s", i ? ", " : "", tensors[i] ? "" : "NULL");
    if (tensors[i]) append_type(tensors[i]->ndim, tensors[i]->dtype);
  }
  append("). It takes");
  for (int v = 0; v < variants_count; v++) {
    for (int i = 0; i < variants[v]->params_count; i++) {
      append("%s", i ? ", " : v ? " or (" : " (");
      append_type(variants[v]->params[i].rank, variants[v]->params[i].dtype);
    }
    append(")");
  }
  return FAILED;
}

static char *data_of(const DLTensor *tensor) {
  return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

static int check_readable(const struct call *call, const struct tensorc_param *param,
                          const DLTensor *tensor) {
  int device = tensor->device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost)
    return fail(call->symbol, "%s: expected a tensor in CPU memory, got device type %d",
                param->name, device);
  if (param->rank ? !tensor->shape : !tensor->data)
    return fail(call->symbol, "%s: the %s pointer is NULL", param->name,
                param->rank ? "shape" : "data");
  return 0;
}

static int64_t integer_in(const DLTensor *scalar) {
  uint64_t word = 0;
  int spare = 64 - scalar->dtype.bits;
  memcpy(&word, data_of(scalar), scalar->dtype.bits / 8);
  return scalar->dtype.code == kDLInt ? (int64_t)(word << spare) >> spare : (int64_t)word;
}

/* Returns the length that a parameter sees. It is negative if the tensor's can't be counted. */
static int64_t length_of(const struct tensorc_param *param, const DLTensor *tensor, int axis) {
  if (!param->is_flattened) return tensor->shape[axis];
  if (axis == 1) return tensor->shape[tensor->ndim - 1];
  int64_t rows = 1;
  for (int i = 0; i < tensor->ndim - 1; i++)
    if (tensor->shape[i] < 0 || __builtin_mul_overflow(rows, tensor->shape[i], &rows)) return -1;
  return rows;
}

static int check_leading(const struct call *call, const DLTensor *const *tensors) {
  const struct tensorc_param *params = call->variant->params;
  for (int i = 0, first = -1; i < call->variant->params_count; i++) {
    if (!params[i].is_flattened) continue;
    if (first < 0) first = i;
    const DLTensor *a = tensors[first], *b = tensors[i];
    if (a->ndim != b->ndim || memcmp(a->shape, b->shape, (a->ndim - 1) * sizeof *a->shape))
      return fail(call->symbol, "%s: expected the leading dimensions of %s", params[i].name,
                  params[first].name);
  }
  return 0;
}

static int fail_to_fit(const struct call *call, const struct tensorc_param *param,
                       const DLTensor *tensor) {
  if (is_scalar(param))
    return fail_with_sizes(call, "%s: expected a size that fits the tensors, got %" PRId64,
                           param->name, integer_in(tensor));
  fail(call->symbol, "%s: expected shape %s, got (", param->name, param->shape_text);
  for (int axis = 0; axis < tensor->ndim; axis++)
    append("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
  append("%s", tensor->ndim == 1 ? ",)" : ")");
  return append_sizes(call);
}

static int solve_sizes(struct call *call, const DLTensor *const *tensors) {
  const struct tensorc_variant *variant = call->variant;
  for (int i = 0; i < variant->sizes_count; i++) call->sizes[i] = -1;
  for (int i = 0; i < variant->dlpack_steps_count; i++) {
    const struct tensorc_step *step = &variant->dlpack_steps[i];
    if (step->param < 0) {
      call->sizes[step->size] = broadcast_length(call, step->size);
      continue;
    }
    const struct tensorc_param *param = &variant->params[step->param];
    const DLTensor *tensor = tensors[step->param];
    int64_t length = step->axis < 0 ? integer_in(tensor) : length_of(param, tensor, step->axis);
    int64_t rest = apply(call, '-', length, evaluate(call, &step->offset));
    call->sizes[step->size] = apply(call, '/', rest, evaluate(call, &step->scale));
    if (call->sizes[step->size] < 0) return fail_to_fit(call, param, tensor);
  }
  for (int i = 0; i < variant->sizes_count; i++)
    if (call->sizes[i] < 0)
      return fail(call->symbol, "the tensors don't determine %s; call %s", variant->sizes[i],
                  variant->symbol);
  return 0;
}

static int bind_sizes(struct call *call, const DLTensor *const *tensors) {
  const struct tensorc_variant *variant = call->variant;
  for (int i = 0; i < variant->params_count; i++)
    if (check_readable(call, &variant->params[i], tensors[i])) return FAILED;
  if (check_leading(call, tensors) || solve_sizes(call, tensors)) return FAILED;
  for (int i = 0; i < variant->params_count; i++) {
    const struct tensorc_param *param = &variant->params[i];
    bool fits = param->size < 0 || integer_in(tensors[i]) == call->sizes[param->size];
    for (int axis = 0; axis < param->rank; axis++)
      fits &= length_of(param, tensors[i], axis) == evaluate(call, &param->shape[axis]);
    if (!fits) return fail_to_fit(call, param, tensors[i]);
  }
  return check_broadcasts(call);
}

static bool is_row_major(const DLTensor *tensor) {
  int64_t expected = 1;
  for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; axis--) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != expected) return false;
    expected *= tensor->shape[axis];
  }
  return true;
}

static int launch_tensors(struct call *call, const DLTensor *const *tensors) {
  struct view views[call->variant->params_count];
  for (int i = 0; i < call->variant->params_count; i++) {
    views[i] = (struct view){data_of(tensors[i]), tensors[i]->dtype.bits / 8, 0, NULL};
    if (count_bytes(call, &call->variant->params[i], &views[i].bytes)) return FAILED;
    if (views[i].bytes && !is_row_major(tensors[i])) views[i].strided = tensors[i];
  }
  return launch(call, views);
}

int tensorc_call_dlpack(const char *symbol, const struct tensorc_variant *const *variants,
                        int variants_count, const DLTensor *const *tensors, int tensors_count) {
  int most = 1;
  for (int v = 0; v < variants_count; v++)
    if (variants[v]->sizes_count > most) most = variants[v]->sizes_count;
  /* The second row is for the variants that are tried after one has fitted. */
  int64_t sizes[2][most];
  struct call found = {0};
  bool any_takes = false;
  for (int v = 0; v < variants_count; v++) {
    if (!takes(variants[v], tensors, tensors_count)) continue;
    any_takes = true;
    struct call call = {symbol, variants[v], sizes[found.variant != NULL], false};
    if (bind_sizes(&call, tensors)) continue;
    if (found.variant)
      return fail(symbol, "these tensors fit both %s and %s; call one of those",
                  found.variant->symbol, call.variant->symbol);
    found = call;
  }
  if (!any_takes) return fail_to_match(symbol, variants, variants_count, tensors, tensors_count);
  return found.variant ? launch_tensors(&found, tensors) : FAILED;
}
