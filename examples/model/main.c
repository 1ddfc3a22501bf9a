/* Runs any model that was exported with `--name model`.
 *
 *     run_model DIMENSION=LENGTH ... INPUT=FILE ... [OUTPUT=FILE ...]
 *
 * A file holds a tensor's elements in row-major order, as NumPy's `tofile` writes them. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static void stop(const char *what, const char *name) {
  fprintf(stderr, "%s%s\n", what, name);
  exit(1);
}

static void check(int status) {
  if (status) stop(model_last_error(), "");
}

static void *allocate(size_t count, size_t bytes) {
  void *memory = calloc(count ? count : 1, bytes);
  if (!memory) stop("out of memory", "");
  return memory;
}

/* Returns what follows `name=` among the arguments, or NULL. */
static const char *argument(char **argv, const char *name) {
  size_t length = strlen(name);
  while (*++argv)
    if (!strncmp(*argv, name, length) && (*argv)[length] == '=') return *argv + length + 1;
  return NULL;
}

/* Stops at an argument that names nothing, such as a mistyped output. */
static void check_names(char **argv, const struct model_signature *signature) {
  for (; argv[1]; argv++) {
    char *one[] = {argv[0], argv[1], NULL};
    int found = 0;
    for (int i = 0; i < signature->dim_count; i++) found |= !!argument(one, signature->dims[i]);
    for (int i = 0; i < signature->input_count; i++) found |= !!argument(one, signature->inputs[i].name);
    for (int i = 0; i < signature->output_count; i++) found |= !!argument(one, signature->outputs[i].name);
    if (!found) stop("no dimension, input or output is named by ", argv[1]);
  }
}

static int64_t read_dim(char **argv, const char *name) {
  const char *text = argument(argv, name);
  char *end = NULL;
  int64_t length = text ? strtoll(text, &end, 10) : 0;
  if (!text || end == text || *end) stop("give a length for the dimension ", name);
  return length;
}

static void *read_input(char **argv, const char *name, size_t bytes) {
  const char *path = argument(argv, name);
  if (!path) stop("give a file for the input ", name);
  FILE *file = fopen(path, "rb");
  if (!file) stop("can't open ", path);
  void *data = allocate(bytes, 1);
  if (fread(data, 1, bytes, file) != bytes || fgetc(file) != EOF)
    stop("the input's shape doesn't fit the size of ", path);
  fclose(file);
  return data;
}

static void write_output(const char *path, struct model_output output) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(output.data, 1, output.bytes, file) != output.bytes || fclose(file))
    stop("can't write ", path);
}

static void print_output(int index, const int64_t *dims) {
  const struct model_tensor *tensor = &model_describe()->outputs[index];
  int64_t *shape = allocate(tensor->rank, sizeof *shape);
  check(model_output_shape(index, dims, shape, NULL));
  printf("%s: %s [", tensor->name, tensor->dtype);
  for (int axis = 0; axis < tensor->rank; axis++) printf("%s%" PRId64, axis ? ", " : "", shape[axis]);
  puts("]");
  free(shape);
}

int main(int argc, char **argv) {
  (void)argc;
  const struct model_signature *signature = model_describe();
  check_names(argv, signature);
  int64_t *dims = allocate(signature->dim_count, sizeof *dims);
  for (int i = 0; i < signature->dim_count; i++) dims[i] = read_dim(argv, signature->dims[i]);

  struct model_input *inputs = allocate(signature->input_count, sizeof *inputs);
  for (int i = 0; i < signature->input_count; i++) {
    check(model_input_shape(i, dims, NULL, &inputs[i].bytes));
    inputs[i].data = read_input(argv, signature->inputs[i].name, inputs[i].bytes);
  }
  struct model_output *outputs = allocate(signature->output_count, sizeof *outputs);
  for (int i = 0; i < signature->output_count; i++) {
    check(model_output_shape(i, dims, NULL, &outputs[i].bytes));
    outputs[i].data = allocate(outputs[i].bytes, 1);
  }

  /* A server would open the weights once, and keep a context for each of its threads. */
  struct model_weights *weights;
  struct model_context *context;
  check(model_open_weights(NULL, &weights));
  check(model_create_context(weights, &context));
  check(model_run(context, dims, inputs, outputs));
  printf("ran on %s\n", model_target(weights));
  model_free_context(context);
  model_close_weights(weights);

  for (int i = 0; i < signature->output_count; i++) {
    const char *path = argument(argv, signature->outputs[i].name);
    if (path) write_output(path, outputs[i]);
    print_output(i, dims);
    free(outputs[i].data);
  }
  for (int i = 0; i < signature->input_count; i++) free((void *)inputs[i].data);
  free(outputs);
  free(inputs);
  free(dims);
  return 0;
}
