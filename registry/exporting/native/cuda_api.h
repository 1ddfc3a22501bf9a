/* What we use of cuda.h, which an export doesn't need. A test compares the two.
 * Handles are pointers, a device address is 64 bits, and a result is 0 for success. */

enum {
  CAPABILITY_MAJOR = 75,
  CAPABILITY_MINOR = 76,
  MAX_SHARED_BYTES_OPTIN = 97,
  POINTER_DEVICE = 9,
  MAX_DYNAMIC_SHARED_BYTES = 8,
  NOT_CAPTURING = 0,
};

enum {
  MAP_UINT8 = 0,
  MAP_UINT16 = 1,
  MAP_UINT32 = 2,
  MAP_UINT64 = 4,
  NO_INTERLEAVE = 0,
  NO_SWIZZLE = 0,
  SWIZZLE_32_BYTES = 1,
  SWIZZLE_64_BYTES = 2,
  SWIZZLE_128_BYTES = 3,
  L2_PROMOTION_256_BYTES = 3,
  FILL_WITH_ZEROS = 0,
};

struct __attribute__((aligned(128))) encoded_map {
  uint64_t opaque[16];
};

#define DRIVER_FUNCTIONS(X)                                                                    \
  X(cuInit, unsigned)                                                                          \
  X(cuDriverGetVersion, int *)                                                                 \
  X(cuGetErrorString, int, const char **)                                                      \
  X(cuDeviceGet, int *, int)                                                                   \
  X(cuDeviceGetAttribute, int *, int, int)                                                     \
  X(cuDevicePrimaryCtxRetain, void **, int)                                                    \
  X(cuCtxGetCurrent, void **)                                                                  \
  X(cuCtxGetDevice, int *)                                                                     \
  X(cuCtxPushCurrent_v2, void *)                                                               \
  X(cuCtxPopCurrent_v2, void **)                                                               \
  X(cuPointerGetAttribute, void *, int, uint64_t)                                              \
  X(cuModuleLoadData, void **, const void *)                                                   \
  X(cuModuleGetFunction, void **, void *, const char *)                                        \
  X(cuFuncSetAttribute, void *, int, int)                                                      \
  X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,        \
    unsigned, void *, void **, void **)                                                        \
  X(cuMemAlloc_v2, uint64_t *, size_t)                                                         \
  X(cuMemFree_v2, uint64_t)                                                                    \
  X(cuMemsetD8Async, uint64_t, unsigned char, size_t, void *)                                  \
  X(cuMemcpyDtoDAsync_v2, uint64_t, uint64_t, size_t, void *)                                  \
  X(cuMemcpyHtoDAsync_v2, uint64_t, const void *, size_t, void *)                              \
  X(cuMemcpyDtoHAsync_v2, void *, uint64_t, size_t, void *)                                    \
  X(cuStreamIsCapturing, void *, int *)                                                        \
  X(cuStreamSynchronize, void *)

/* Only the kernels that use these need a driver that has them. */
#define OPTIONAL_DRIVER_FUNCTIONS(X)                                                           \
  X(cuTensorMapEncodeTiled, struct encoded_map *, int, uint32_t, void *, const uint64_t *,     \
    const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int)
