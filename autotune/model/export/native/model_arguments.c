/* Finds the shapes of a model's tensors, and checks a run's arguments. */

static int read_dims(struct call *call, const int64_t *dims) {
  int count = call->variant->sizes_count;
  if (count && !dims) return fail(call->symbol, "the dimensions are NULL");
  for (int i = 0; i < count; i++) call->sizes[i] = dims[i];
  return check_sizes(call);
}

int tensorc_find_shape(const char *symbol, bool is_output, int index, const int64_t *dims,
                       int64_t *shape, size_t *bytes) {
  const struct tensorc_variant *variant = &tensorc_model.variant;
  int first = is_output ? tensorc_model.inputs_count : 0;
  int count = is_output ? variant->params_count - first : tensorc_model.inputs_count;
  if (index < 0 || index >= count)
    return fail(symbol, "expected an index from 0 to below %d, got %d", count, index);
  const struct tensorc_param *param = &variant->params[first + index];
  int64_t sizes[variant->sizes_count + 1];
  struct call call = {symbol, variant, sizes, false};
  size_t ignored;
  if (read_dims(&call, dims) || count_bytes(&call, param, bytes ? bytes : &ignored)) return FAILED;
  for (int axis = 0; shape && axis < param->rank; axis++)
    shape[axis] = evaluate(&call, &param->shape[axis]);
  return 0;
}

/* Fills in the values after the dimensions, and checks what the program requires of them. */
static int compute_values(struct call *call, const struct tensorc_program *program) {
  int64_t *values = call->sizes, *results = &values[call->variant->sizes_count];
  for (int i = 0; i < program->formulas_count; i++) {
    struct tensorc_formula each = program->formulas[i];
    results[i] =
        each.op == 'c' ? each.left : apply(call, each.op, values[each.left], values[each.right]);
  }
  if (call->overflowed) return fail_with_sizes(call, "the dimensions are too large");
  for (int i = 0; i < program->equalities_count; i++) {
    const struct tensorc_equality *each = &program->equalities[i];
    if (values[each->left] != values[each->right]) return fail_with_sizes(call, "%s", each->text);
  }
  return 0;
}

static int read_tensors(struct call *call, const struct tensorc_arguments *arguments,
                        struct view *views) {
  const struct tensorc_param *params = call->variant->params;
  int inputs = tensorc_model.inputs_count, count = call->variant->params_count;
  if (inputs && !arguments->inputs) return fail(call->symbol, "the inputs are NULL");
  if (count > inputs && !arguments->outputs) return fail(call->symbol, "the outputs are NULL");
  for (int i = 0; i < count; i++) {
    struct tensorc_buffer given = i < inputs ? arguments->inputs[i] : arguments->outputs[i - inputs];
    if (read_view(call, &params[i], given.data, &views[i])) return FAILED;
    if (i < inputs ? given.bytes != views[i].bytes : given.bytes < views[i].bytes)
      return fail_with_sizes(call, "%s: got %zu bytes, and the shape %s has %zu", params[i].name,
                             given.bytes, params[i].shape_text, views[i].bytes);
  }
  if (check_views(call, views)) return FAILED;
  for (int output = inputs; output < count; output++)
    for (int input = 0; input < inputs; input++)
      if (spans_meet(&views[output], &views[input]))
        return fail(call->symbol, "%s: the output overlaps the input %s", params[output].name,
                    params[input].name);
  return 0;
}
