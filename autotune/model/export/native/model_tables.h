/* With these tables, a generated file describes a model to model_runtime.c. They follow tables.h. */

/* A run first computes its values: the model's dimensions, and then each formula's result. `op` is
 * as in a tensorc_dim. A constant is in `left`, and otherwise both sides index earlier values. */
struct tensorc_formula {
  int64_t left;
  int right;
  char op;
};

/* A kernel's argument is one of the values, plus the start of a region. `at` is the index of the
 * weight, or of the tensor among the inputs and then the outputs. */
struct tensorc_word {
  enum { tensorc_nowhere, tensorc_arena, tensorc_weight, tensorc_tensor } region;
  int at, value;
};

struct tensorc_bound_kernel {
  const struct tensorc_kernel *kernel;
  int tensors_count, words_count;
  const struct tensorc_word *words; /* its tensors, and then its sizes */
};

struct tensorc_model_step {
  const char *label; /* which names its nodes in errors */
  int has_work;      /* the value that is negative if it has nothing to write */
  int kernels_count;
  const struct tensorc_bound_kernel *kernels; /* The last takes any dimensions. */
};

/* A part of the weights file, with its padding. */
struct tensorc_weight {
  uint64_t offset, bytes, checksum;
  bool is_indexed; /* like an embedding table, of which a run reads little */
};

struct tensorc_equality {
  int left, right; /* the values that must be equal */
  const char *text;
};

struct tensorc_program {
  const char *target;
  int arena_bytes, scratch_bytes[2]; /* values; the scratch is a body's, and each thread's */
  int formulas_count, equalities_count, weights_count, steps_count;
  const struct tensorc_formula *formulas;
  const struct tensorc_equality *equalities;
  const struct tensorc_weight *weights;
  const struct tensorc_model_step *steps;
};

/* The start of the weights file, as weights.py writes it. */
struct tensorc_weights_header {
  char magic[8];
  uint64_t format, file_bytes;
  unsigned char identity[32], padding[200];
};

struct tensorc_model {
  /* Its parameters are the inputs and then the outputs, and its sizes are the dimensions. It has a
   * kernel with no code for each program, which says what that asks of the machine. */
  struct tensorc_variant variant;
  int inputs_count, gpus_count;
  const struct tensorc_program *const *programs; /* for GPUs and then for CPUs, the best first */
  const char *weights_name;
  struct tensorc_weights_header header;
};

extern const struct tensorc_model tensorc_model;

/* The public header has the same structure, as an input and as an output. */
struct __attribute__((may_alias)) tensorc_buffer {
  void *data;
  size_t bytes;
};

struct tensorc_arguments {
  const int64_t *dims;
  const struct tensorc_buffer *inputs, *outputs;
  bool is_on_device;
  void *stream;
};

struct tensorc_weights;
struct tensorc_context;

int tensorc_find_shape(const char *symbol, bool is_output, int index, const int64_t *dims,
                       int64_t *shape, size_t *bytes);
int tensorc_open_weights(const char *symbol, const char *path, struct tensorc_weights **weights);
void tensorc_close_weights(struct tensorc_weights *weights);
const char *tensorc_target_of(const struct tensorc_weights *weights);
int tensorc_create_context(const char *symbol, struct tensorc_weights *weights,
                           struct tensorc_context **context);
void tensorc_free_context(struct tensorc_context *context);
int tensorc_run_model(const char *symbol, struct tensorc_context *context,
                      const struct tensorc_arguments *arguments);
