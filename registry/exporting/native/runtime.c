/* The runtime takes a call from an entry to a kernel. It is one unit, so its helpers are static.
 * A function that returns int gives 0, or else FAILED with the message set. */
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tables.h"

/* Each part uses only those above it. */
#include "errors.c"
#include "sizes.c"
#include "cpu.c"
#include "views.c"
#include "launch.c"
#include "typed.c"
#include "dlpack.c"
#ifdef TENSORC_CUDA
#include "cuda_driver.c"
#include "tensor_maps.c"
#include "cuda_plan.c"
#include "cuda.c"
#endif
#include "packed.c"
