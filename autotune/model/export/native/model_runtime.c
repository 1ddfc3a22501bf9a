/* A model's runtime adds to that of the operators, and keeps its conventions. */
#include "runtime.c"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model_tables.h"

struct tensorc_weights {
  const struct tensorc_program *program;
  atomic_int users; /* whoever opened them, and their contexts */
  char *mapping;    /* of the whole file */
  void *gpu;        /* the CUDA context, or NULL on a CPU */
  uint64_t device_memory;
  uint64_t addresses[]; /* of each weight, where the kernels read it */
};

struct tensorc_context {
  struct tensorc_weights *weights;
  atomic_bool is_running;
  uint64_t memory; /* on the host or the GPU; it starts with the arena */
  size_t memory_bytes;
  int64_t values[];
};

/* Each part uses only those above it. */
#include "model_weights.c"
#include "model_arguments.c"
#include "model_steps.c"
#ifdef TENSORC_CUDA
#include "model_cuda.c"
#endif
#include "model_lifetime.c"
