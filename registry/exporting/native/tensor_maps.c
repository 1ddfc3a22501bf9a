/* Encodes a launch's tensor maps, as tensorc/runtime/gpu/tensor_maps.py does. */

/* As in tensorc/runtime/abi.py. */
enum { DEVICE_ALIGNMENT = 16 };

/* A copy only moves bits, so any dtype counts as unsigned. */
static int map_data_type(int bytes) {
  return bytes == 1 ? MAP_UINT8 : bytes == 2 ? MAP_UINT16 : bytes == 4 ? MAP_UINT32 : MAP_UINT64;
}

static int map_swizzle(int bytes) {
  switch (bytes) {
    case 32: return SWIZZLE_32_BYTES;
    case 64: return SWIZZLE_64_BYTES;
    case 128: return SWIZZLE_128_BYTES;
    default: return NO_SWIZZLE;
  }
}

/* The map is zeros if the tensor is empty or has unaligned rows, and the kernel doesn't use it. */
static int encode_map(struct call *call, const struct tensorc_tensor_map *map, uint64_t address,
                      struct encoded_map *encoded) {
  const int64_t max_length = (int64_t)1 << 31; /* A box's coordinates are int32. */
  uint64_t lengths[map->rank], strides[map->rank];
  uint32_t steps[map->rank];
  int64_t bytes = map->item, longest = 0;
  *encoded = (struct encoded_map){0};
  for (int axis = 0; axis < map->rank; axis++) {
    int64_t length = evaluate(call, &map->lengths[axis]);
    if (length <= 0) return 0;
    lengths[axis] = length;
    strides[axis] = bytes = apply(call, '*', bytes, length); /* that of the next axis */
    steps[axis] = 1;
    longest = length > longest ? length : longest;
  }
  if (!address || strides[0] % DEVICE_ALIGNMENT) return 0;
  if (longest > max_length)
    return fail_with_sizes(call, "TMA takes lengths of at most %" PRId64, max_length);
  return CUDA(call, cuTensorMapEncodeTiled, encoded, map_data_type(map->item), map->rank,
              (void *)(uintptr_t)address, lengths, strides, map->box, steps, NO_INTERLEAVE,
              map_swizzle(map->swizzle_bytes), L2_PROMOTION_256_BYTES, FILL_WITH_ZEROS);
}
