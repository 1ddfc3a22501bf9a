// This compiles only if an exported library's declarations of the driver agree with cuda.h.
#include <cuda.h>

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "cuda_api.h"

#define SAME(ours, theirs) static_assert(int(ours) == int(theirs));
SAME(CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
SAME(CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
SAME(MAX_SHARED_BYTES_OPTIN, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
SAME(POINTER_DEVICE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
SAME(MAX_DYNAMIC_SHARED_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
SAME(NOT_CAPTURING, CU_STREAM_CAPTURE_STATUS_NONE)
SAME(MAP_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT8)
SAME(MAP_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT16)
SAME(MAP_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT32)
SAME(MAP_UINT64, CU_TENSOR_MAP_DATA_TYPE_UINT64)
SAME(NO_INTERLEAVE, CU_TENSOR_MAP_INTERLEAVE_NONE)
SAME(NO_SWIZZLE, CU_TENSOR_MAP_SWIZZLE_NONE)
SAME(SWIZZLE_32_BYTES, CU_TENSOR_MAP_SWIZZLE_32B)
SAME(SWIZZLE_64_BYTES, CU_TENSOR_MAP_SWIZZLE_64B)
SAME(SWIZZLE_128_BYTES, CU_TENSOR_MAP_SWIZZLE_128B)
SAME(L2_PROMOTION_256_BYTES, CU_TENSOR_MAP_L2_PROMOTION_L2_256B)
SAME(FILL_WITH_ZEROS, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
SAME(sizeof(encoded_map), sizeof(CUtensorMap))
SAME(alignof(encoded_map) % alignof(CUtensorMap), 0)

// We declare a handle as `void *`, and an enum as `int`.
template <class Ours, class Theirs> constexpr bool is_alike() {
  if constexpr (std::is_void_v<Ours>)
    return std::is_void_v<Theirs> || std::is_class_v<Theirs>;
  else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
    return is_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  else
    return std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> && sizeof(Ours) == sizeof(Theirs);
}

template <class... Ours, class... Theirs>
constexpr bool takes_alike(int (*)(Ours...), CUresult (*)(Theirs...)) {
  return (is_alike<Ours, Theirs>() && ...);
}

// cuda.h turns an outdated symbol into its successor, such as cuMemAlloc into cuMemAlloc_v2.
#define EXPANDED(name) std::string_view(#name)
#define CHECK(name, ...)                 \
  static_assert(EXPANDED(name) == #name); \
  static_assert(takes_alike((int (*)(__VA_ARGS__)) nullptr, name));
DRIVER_FUNCTIONS(CHECK)
OPTIONAL_DRIVER_FUNCTIONS(CHECK)
