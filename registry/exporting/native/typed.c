/* Runs a call with pointers and sizes. */

static int check_sizes(const struct call *call) {
  for (int i = 0; i < call->variant->sizes_count; i++)
    if (call->sizes[i] < 0)
      return fail(call->symbol, "%s: expected a size of 0 or more, got %" PRId64,
                  call->variant->sizes[i], call->sizes[i]);
  return 0;
}

static int read_view(struct call *call, const struct tensorc_param *param, const void *data,
                     struct view *view) {
  *view = (struct view){(char *)data, param->dtype.bits / 8, 0, NULL};
  if (count_bytes(call, param, &view->bytes)) return FAILED;
  if (view->bytes && !is_aligned(view))
    return fail(call->symbol, "%s: the data isn't aligned to %zu bytes", param->name, view->item);
  return 0;
}

static int read_typed(struct call *call, const void *const *args, struct view *views) {
  const struct tensorc_variant *variant = call->variant;
  int64_t *sizes = call->sizes;
  if (check_sizes(call)) return FAILED;
  for (int i = 0; i < variant->typed_steps_count; i++) {
    int size = variant->typed_steps[i].size;
    sizes[size] = broadcast_length(call, size);
  }
  if (check_broadcasts(call)) return FAILED;

  for (int i = 0; i < variant->params_count; i++)
    if (read_view(call, &variant->params[i], args[i], &views[i])) return FAILED;
  return 0;
}

int tensorc_call_typed(const struct tensorc_variant *variant, const void *const *args,
                       int64_t *sizes) {
  struct call call = {variant->symbol, variant, sizes, false};
  struct view views[variant->params_count];
  return read_typed(&call, args, views) || launch(&call, views);
}
