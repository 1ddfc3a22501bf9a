/* Runs the tests' encoder from several threads, and from children that are forked meanwhile. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

enum { THREADS = 4, ROWS = 64, RUNS = 200 };

static struct model_weights *weights;
static float expected[ROWS][32];

static int run(struct model_context *context, int64_t rows, float y[ROWS][32]) {
  int64_t ids[ROWS], dims[] = {rows, 0, rows};
  float x[ROWS][8], all[ROWS][8];
  for (int i = 0; i < rows * 8; i++) ids[i / 8] = i, x[i / 8][i % 8] = i % 5;
  struct model_input inputs[] = {{ids, rows * sizeof *ids}, {NULL, 0}, {x, rows * sizeof *x}};
  struct model_output outputs[] = {{y, sizeof expected}, {all, sizeof all}};
  return model_run(context, dims, inputs, outputs);
}

static void *work(void *unused) {
  struct model_context *context;
  float y[ROWS][32];
  assert(!model_create_context(weights, &context));
  for (int i = 0; i < RUNS; i++) {
    int rows = 1 + i % ROWS;
    memset(y, 0xff, sizeof y);
    assert(!run(context, rows, y));
    for (int at = 0; at < rows * 32; at++) {
      float error = y[at / 32][at % 32] - expected[at / 32][at % 32];
      assert(-1e-3 < error && error < 1e-3);
    }
  }
  model_free_context(context);
  return unused;
}

static void *share(void *context) {
  static _Atomic int is_refused;
  float y[ROWS][32];
  while (!is_refused)
    if (run(context, ROWS, y)) {
      assert(strstr(model_last_error(), "another thread is running this context"));
      is_refused = 1;
    }
  return NULL;
}

static void *work_and_fork(void *unused) {
  int status;
  work(NULL);
  pid_t child = fork();
  if (!child) _exit(work(NULL) != NULL);
  assert(waitpid(child, &status, 0) == child && !status);
  return unused;
}

static void on_threads(void *(*function)(void *), void *argument) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) assert(!pthread_create(&threads[i], NULL, function, argument));
  for (int i = 0; i < THREADS; i++) assert(!pthread_join(threads[i], NULL));
}

int main(void) {
  struct model_context *context;
  assert(!model_open_weights(NULL, &weights) && !model_create_context(weights, &context));
  assert(!run(context, ROWS, expected));
  on_threads(work_and_fork, NULL);
  on_threads(share, context);
  model_free_context(context);
  model_close_weights(weights);
  return 0;
}
