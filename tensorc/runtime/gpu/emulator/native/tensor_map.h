// The emulator's tensor map, and an encoder with the limits that cuda.h gives for
// cuTensorMapEncodeTiled on sm_90. It needs nothing else of the engine.
#pragma once
#include <stdint.h>
#include <string.h>

// A GPU's 128 bytes are opaque, so this layout is our own. Dimensions go innermost first.
struct TensorMap {
  static constexpr uint64_t MAGIC = 0x70616d726f736e74;
  static constexpr unsigned MAX_RANK = 5;
  uint64_t magic;
  unsigned char *address;
  uint64_t dims[MAX_RANK], strides[MAX_RANK];  // The first stride is the element's size.
  uint16_t box[MAX_RANK];
  uint8_t rank, swizzle_bytes;
  bool is_plain;  // no interleave, element strides, NaN fill or rounding
};
static_assert(sizeof(TensorMap) <= 128, "a tensor map has 128 bytes");

// Takes cuTensorMapEncodeTiled's arguments. Returns null, or why the driver would refuse them.
inline const char *encode_tensor_map(void *map, int type, unsigned rank, void *address,
                                     const uint64_t *dims, const uint64_t *strides, const uint32_t *box,
                                     const uint32_t *element_strides, int interleave, int swizzle,
                                     int l2_promotion, int oob_fill) {
  enum { FLOAT16 = 6, FLOAT32_FTZ = 10, TYPES = 13, INTERLEAVE_32B = 2, SWIZZLE_32B = 1 };
  const unsigned element_sizes[TYPES] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  if (!map || (uintptr_t)map % 64) return "a tensor map must be aligned to 64 bytes";
  if (type < 0 || type >= TYPES) return "sm_90 has no such data type";
  if (interleave < 0 || interleave > INTERLEAVE_32B) return "there is no such interleave";
  if (swizzle < 0 || swizzle > 3) return "sm_90 has no such swizzle";
  if (l2_promotion < 0 || l2_promotion > 3) return "there is no such L2 promotion";
  if (oob_fill < 0 || oob_fill > 1) return "there is no such fill";
  if (oob_fill && type < FLOAT16) return "only a floating-point type can be filled with NaN";
  if (rank < (interleave ? 3 : 1) || rank > TensorMap::MAX_RANK)
    return "the rank must be from 1 to 5, and at least 3 with an interleave";
  if (interleave == INTERLEAVE_32B && swizzle != SWIZZLE_32B)
    return "an interleave of 32 bytes needs a swizzle of 32 bytes";
  unsigned alignment = interleave == INTERLEAVE_32B ? 32 : 16;
  if (!address || (uintptr_t)address % alignment) return "the tensor's address is null or misaligned";

  TensorMap made;
  memset(&made, 0, sizeof made);
  made.magic = TensorMap::MAGIC;
  made.address = (unsigned char *)address;
  made.rank = rank;
  made.swizzle_bytes = swizzle ? 16 << swizzle : 0;
  made.is_plain = !interleave && !oob_fill && type < FLOAT32_FTZ;
  for (unsigned axis = 0; axis < rank; axis++) {
    if (!dims[axis] || dims[axis] > 1ull << 32) return "each dimension must be from 1 to 2^32";
    if (!box[axis] || box[axis] > 256) return "each side of the box must be from 1 to 256";
    if (!element_strides[axis] || element_strides[axis] > 8) return "each element stride must be from 1 to 8";
    made.dims[axis] = dims[axis];
    made.box[axis] = box[axis];
    made.strides[axis] = axis ? strides[axis - 1] : element_sizes[type];
    if (!axis) continue;
    if (made.strides[axis] % alignment || made.strides[axis] >= 1ull << 40)
      return "each stride must be a multiple of 16 bytes, and under 2^40";
    if (made.strides[axis] / dims[axis - 1] < made.strides[axis - 1])
      return "each stride must cover the dimension before it";
    made.is_plain &= element_strides[axis] == 1;
  }
  unsigned row_bytes = box[0] * element_sizes[type];
  if (!interleave && row_bytes % 16) return "the box's rows must be multiples of 16 bytes";
  if (!interleave && swizzle && row_bytes > made.swizzle_bytes)
    return "the box's rows must be no wider than the swizzle";
  memset(map, 0, 128);
  memcpy(map, &made, sizeof made);
  return nullptr;
}
