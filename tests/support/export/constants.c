/* Packs a layer's weights once, and runs it at several lengths. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "myops.h"

enum { K = 37, N = 21, MAX_M = 40 };

static int report(void) { return fprintf(stderr, "%s\n", myops_last_error()), 1; }

int main(void) {
  static float x[MAX_M * K], w[N * K], kept[N * K], bias[N], y[MAX_M * N];
  for (int i = 0; i < MAX_M * K; i++) x[i] = (float)(i % 7 - 3);
  for (int i = 0; i < N * K; i++) w[i] = kept[i] = (float)(i % 5 - 2);
  for (int i = 0; i < N; i++) bias[i] = (float)i;

  struct myops_packed packed = {NULL, 0, 0};
  if (myops_dense_float32_constant_W_packed_size(K, N, &packed.bytes)) return report();
  packed.data = malloc(packed.bytes);
  if (myops_dense_float32_constant_W_pack(w, K, N, &packed)) return report();
  memset(w, 0xFF, sizeof w);

  for (int M = 0; M <= MAX_M; M++) {
    if (myops_dense_float32_constant_W(x, &packed, bias, y, M, K, N)) return report();
    for (int i = 0; i < M * N; i++) {
      float sum = bias[i % N];
      for (int k = 0; k < K; k++) sum += x[i / N * K + k] * kept[i % N * K + k];
      if (y[i] != sum) return fprintf(stderr, "wrong at M = %d\n", M), 1;
    }
  }
  free(packed.data);
  return 0;
}
