/* Runs a model of one input and two outputs, all float[n, 64], on three threads. It fails if any
 * thread allocates once a kernel has written to `first`, or if a run that fits the arena does. */
#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { MOST_ROWS = 3000 };

static float x[MOST_ROWS][64], first[MOST_ROWS][64], y[MOST_ROWS][64];
static atomic_int early, late;

static void count(void) { atomic_fetch_add(first[0][0] ? &late : &early, 1); }

/* The linker's --wrap sends the library's calls here. */
#define COUNT(result, name, params, args) \
  result __real_##name params;            \
  result __wrap_##name params { return count(), __real_##name args; }
COUNT(void *, malloc, (size_t n), (n))
COUNT(int, posix_memalign, (void **out, size_t align, size_t n), (out, align, n))
COUNT(void *, mmap, (void *at, size_t n, int a, int b, int c, long d), (at, n, a, b, c, d))
COUNT(int, pthread_create, (void *t, void *how, void *f, void *arg), (t, how, f, arg))
COUNT(int, pthread_getattr_np, (long t, void *how), (t, how))

static int allocations(struct model_context *context, int64_t rows) {
  size_t bytes = rows * sizeof *x;
  struct model_output outputs[] = {{first, bytes}, {y, bytes}};
  early = first[0][0] = 0;
  assert(!model_run(context, &rows, &(struct model_input){x, bytes}, outputs));
  assert(first[0][0] && !late);
  return early;
}

int main(void) {
  struct model_weights *weights;
  struct model_context *context;
  x[0][0] = 1;
  model_set_num_threads(3);
  assert(!model_open_weights(NULL, &weights) && !model_create_context(weights, &context));
  assert(allocations(context, 1) >= 3); /* two threads and the arena */
  assert(allocations(context, MOST_ROWS) == 1);
  for (int rows = 1; rows < MOST_ROWS; rows *= 3) assert(allocations(context, rows) == 0);
  return 0;
}
