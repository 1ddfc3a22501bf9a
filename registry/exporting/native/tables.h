/* With these tables, the generated entries describe their variants to runtime.c.
 *
 * They aren't code, so that a library of many variants compiles quickly. Every name that the
 * generated file sees starts with tensorc_, which no exported symbol may. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "dlpack_types.h"

/* A length. `op` is 'c' for the constant `value` and 's' for the size at index `value`. Otherwise
 * it is one of + * / % < >, where the last two mean min and max. */
struct tensorc_dim {
  char op;
  int64_t value;
  const struct tensorc_dim *operands;
};

struct tensorc_param {
  const char *name;
  const char *shape_text; /* NULL for a scalar */
  DLDataType dtype;
  bool is_output, is_constant;
  bool is_flattened; /* It is a matrix, and a DLTensor may have its rows in any dimensions. */
  int rank; /* 0 for a scalar */
  const struct tensorc_dim *shape;
  int size; /* the size that this scalar is, or -1 */
};

/* size = (length - offset) / scale, where the length is `param`'s along `axis`, or its value if
 * `axis` is -1. If `param` is -1, the size is the one that its inputs broadcast to. */
struct tensorc_step {
  int size, param, axis;
  struct tensorc_dim scale, offset;
};

/* The size `own` must equal `full` or be 1. */
struct tensorc_broadcast {
  int own;
  struct tensorc_dim full;
};

/* On x86, where CPUID reports a feature, and the XCR0 bits by which the system allows it.
   On aarch64, `leaf` is getauxval's entry. */
struct tensorc_feature {
  const char *name;
  unsigned leaf, subleaf, reg, bit, xcr0;
};

struct tensorc_target {
  const char *name;
  const struct tensorc_feature *features; /* that its kernels may use, up to a NULL name */
  const char *missing;                    /* a feature that this CPU turned out to lack */
};

/* A NULL name ends the list. */
extern struct tensorc_target tensorc_targets[];

/* These four mirror tensorc/runtime/abi.py. In their lengths, the indices after the sizes
 * are those of the parameters. */
struct tensorc_tensor_map {
  int slot, item, swizzle_bytes, rank;
  const struct tensorc_dim *lengths; /* innermost first, as the box is */
  const uint32_t *box;
};

struct tensorc_launch {
  const char *symbol;
  struct tensorc_dim grid[3];
  unsigned block[3], shared_bytes;
  int slots_count, maps_count;
  const int *slots; /* of its arguments, which the maps follow */
  const struct tensorc_tensor_map *maps;
};

struct tensorc_requirement {
  struct tensorc_dim margin;
  int error;
};

struct tensorc_plan {
  const char *image;
  int capability;     /* 90 for sm_90 */
  int shared_bytes;   /* the most that any launch takes */
  int cuda_version;   /* that the driver must have: 12040 for 12.4 */
  const char *driver; /* the same, in words */
  int64_t max_grid[3];
  int launches_count, temporaries_count, requirements_count;
  const struct tensorc_launch *launches;
  const struct tensorc_dim *temporaries;
  const struct tensorc_requirement *requirements;
  bool has_status;
};

/* The public header has the same structure, under the library's name. */
struct tensorc_packed {
  void *data;
  size_t bytes;
  uint64_t key;
};

/* A kernel of an entry for constants has parameters of its own, and so a variant of its own. */
struct tensorc_stage {
  const struct tensorc_variant *variant;
  const int *args; /* each the index of an entry's parameter, or else ~ that of a part */
  const struct tensorc_dim *sizes; /* in terms of the entry's */
};

/* A tensor in packed memory. A kernel may read it only if `when` holds and `unless` doesn't. */
struct tensorc_part {
  struct tensorc_dim when, unless, bytes;
  int copied; /* the constant that it is, if it has no packing */
  struct tensorc_stage packing;
};

/* All that one target's kernels read of the constants. */
struct tensorc_layout {
  uint64_t hash;
  int parts_count;
  const struct tensorc_part *parts;
};

struct tensorc_kernel {
  const struct tensorc_target *target;
  int32_t (*run)(const uint64_t *words); /* for a CPU */
  const struct tensorc_plan *plan;       /* for a GPU */
  struct tensorc_dim when;               /* It serves the sizes at which this isn't negative. */
  int errors_count;
  const char *const *errors;
  const struct tensorc_layout *layout; /* Only an entry for constants has these two. */
  struct tensorc_stage stage;
  /* A twin computes the same on views. Its words end with the strides of each parameter that is
   * `strided`, in elements, for every dimension but the last. */
  const struct tensorc_kernel *twin;
  const bool *strided;
};

struct tensorc_variant {
  const char *symbol; /* of its typed entry */
  int params_count, sizes_count, broadcasts_count, typed_steps_count, dlpack_steps_count;
  const struct tensorc_param *params;
  const char *const *sizes;
  const struct tensorc_broadcast *broadcasts;
  const struct tensorc_step *typed_steps, *dlpack_steps;
  int kernels_count, packed_sizes_count;
  const int *packed_sizes;              /* those in its constants' shapes */
  const struct tensorc_kernel *kernels; /* the first that fits is the best */
};

/* Which of an entry's functions was called, and the arguments that follow its sizes. */
struct tensorc_request {
  const char *symbol;
  enum { tensorc_plain, tensorc_workspace_size, tensorc_with_workspace,
         tensorc_packed_size, tensorc_pack } form;
  size_t *bytes;
  void *workspace;
  size_t workspace_bytes;
  int32_t *status;
  void *stream;
  struct tensorc_packed *packed;
};

/* `args` points to each tensor's data and to each scalar. Derived `sizes` are filled in. */
int tensorc_call_typed(const struct tensorc_variant *variant, const void *const *args,
                       int64_t *sizes);
int tensorc_call_cuda(const struct tensorc_variant *variant, const void *const *args,
                      int64_t *sizes, const struct tensorc_request *request);
int tensorc_call_packed(const struct tensorc_variant *variant, const void *const *args,
                        int64_t *sizes, const struct tensorc_request *request);
int tensorc_call_dlpack(const char *symbol, const struct tensorc_variant *const *variants,
                        int variants_count, const DLTensor *const *tensors, int tensors_count);
const char *tensorc_last_error(void);
int64_t tensorc_total_memory(void);
void tensorc_set_num_threads(int32_t count);
