/* This is the template of a library's functions, which only give their types to the runtime. */

const struct ${name}_signature *${name}_describe(void) { return &tensorc_signature; }

int ${name}_input_shape(int index, const int64_t *dims, int64_t *shape, size_t *bytes) {
  return tensorc_find_shape(__func__, false, index, dims, shape, bytes);
}

int ${name}_output_shape(int index, const int64_t *dims, int64_t *shape, size_t *bytes) {
  return tensorc_find_shape(__func__, true, index, dims, shape, bytes);
}

int ${name}_open_weights(const char *path, struct ${name}_weights **weights) {
  return tensorc_open_weights(__func__, path, (struct tensorc_weights **)weights);
}

void ${name}_close_weights(struct ${name}_weights *weights) {
  tensorc_close_weights((struct tensorc_weights *)weights);
}

const char *${name}_target(const struct ${name}_weights *weights) {
  return tensorc_target_of((const struct tensorc_weights *)weights);
}

int ${name}_create_context(struct ${name}_weights *weights, struct ${name}_context **context) {
  return tensorc_create_context(__func__, (struct tensorc_weights *)weights,
                                (struct tensorc_context **)context);
}

void ${name}_free_context(struct ${name}_context *context) {
  tensorc_free_context((struct tensorc_context *)context);
}

int ${name}_run(struct ${name}_context *context, const int64_t *dims,
                const struct ${name}_input *inputs, const struct ${name}_output *outputs) {
  struct tensorc_arguments arguments = {dims, (const void *)inputs, (const void *)outputs};
  return tensorc_run_model(__func__, (struct tensorc_context *)context, &arguments);
}

#if ${has_cuda}
int ${name}_run_cuda(struct ${name}_context *context, const int64_t *dims,
                     const struct ${name}_input *inputs, const struct ${name}_output *outputs,
                     void *stream) {
  struct tensorc_arguments arguments = {dims, (const void *)inputs, (const void *)outputs,
                                        .is_on_device = true, .stream = stream};
  return tensorc_run_model(__func__, (struct tensorc_context *)context, &arguments);
}
#endif
