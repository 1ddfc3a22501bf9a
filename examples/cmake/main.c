/* Multiplies two matrices with an exported `dot`. */
#include <stdio.h>

#include "myops.h"

enum { M = 2, K = 3, N = 2 };

int main(void) {
  const float a[M * K] = {1, 2, 3, 4, 5, 6}, b[K * N] = {7, 8, 9, 10, 11, 12};
  float c[M * N];
  if (myops_dot_float32(a, b, c, M, K, N)) {
    fprintf(stderr, "%s\n", myops_last_error());
    return 1;
  }
  printf("%g %g\n%g %g\n", c[0], c[1], c[2], c[3]);
  return 0;
}
