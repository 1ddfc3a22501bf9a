// Tensor maps are the emulator's, since it is the emulator that runs the kernels.
#include "driver.h"
#include "tensor_map.h"

namespace {
int encoded_maps;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *dims, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2_promotion,
                                CUtensorMapFloatOOBfill fill) {
  NEEDS_CONTEXT;
  if (CAPABILITY < 90) return refuse(CUDA_ERROR_NOT_SUPPORTED, "tensor maps need sm_90");
  if (const char *why = encode_tensor_map(map, type, rank, address, dims, strides, box, element_strides,
                                          interleave, swizzle, l2_promotion, fill))
    return refuse(CUDA_ERROR_INVALID_VALUE, why);
  if (!is_device_memory((CUdeviceptr)address, 0))
    return refuse(CUDA_ERROR_INVALID_VALUE, "a tensor map's address isn't in device memory");
  encoded_maps++;
  return CUDA_SUCCESS;
}

extern "C" int test_driver_encoded_maps() { return encoded_maps; }
