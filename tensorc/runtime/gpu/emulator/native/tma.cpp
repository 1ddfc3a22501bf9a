// TMA at its worst. A load's destination is garbage until a thread waits for its mbarrier, and a
// store reads shared memory only when its thread waits for its group.
#include "engine.h"
#include "tensor_map.h"

namespace {
constexpr unsigned BOX_ALIGNMENT = 128, MOST_STORES = 4096;

struct Box { TensorMap map; int corner[TensorMap::MAX_RANK]; unsigned offset, bytes; int line; };
struct Store { Box box; unsigned thread, commits; uint64_t checksum; };
Store *stores;
unsigned store_count;

Box checked_box(const char *what, const void *shared, const void *map, tc_corner corner, int line) {
  Box box = {.line = line};
  auto refuse = [&](const char *why) { fail("the %s on line %d of %s %s", what, line, current_name().text, why); };
  require_aligned(map, 64, "tensor map");
  if (is_near_shared(map)) refuse("has a tensor map in shared memory");
  memcpy(&box.map, map, sizeof box.map);
  memcpy(box.corner, corner.at, sizeof box.corner);
  if (box.map.magic != TensorMap::MAGIC) refuse("has a tensor map that was never encoded");
  if (corner.rank != box.map.rank) refuse("has not as many coordinates as its tensor map has dimensions");
  if (!box.map.is_plain)
    refuse("needs an interleave, element strides, NaN fill or rounding, which aren't emulated");
  unsigned element_bytes = box.map.strides[0];
  if (box.map.swizzle_bytes > box.map.box[0] * element_bytes)
    refuse("has rows that are narrower than their swizzle, which isn't emulated");
  if (corner.at[0] * element_bytes % CHUNK_BYTES)
    refuse("has an innermost coordinate that is no multiple of 16 bytes");
  uint64_t bytes = element_bytes;
  for (unsigned axis = 0; axis < box.map.rank; axis++) bytes *= box.map.box[axis];
  require_shared(shared, bytes, "TMA");
  box.bytes = bytes;
  box.offset = (const unsigned char *)shared - tc_shared_start;
  if (box.offset % BOX_ALIGNMENT) refuse("has a shared address that is no multiple of 128");
  return box;
}

// Calls `visit(offset in shared memory, address in the tensor, bytes)` for what the tensor has of
// each of the box's chunks.
template <class Visit> void for_each_chunk(const Box &box, Visit visit) {
  const TensorMap &map = box.map;
  unsigned row_bytes = map.box[0] * map.strides[0];
  int64_t first = box.corner[0] * (int64_t)map.strides[0], end = map.dims[0] * map.strides[0];
  for (unsigned row = 0; row < box.bytes / row_bytes; row++) {
    unsigned char *start = map.address;
    bool is_inside = true;
    for (unsigned axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      uint64_t at = (int64_t)box.corner[axis] + rest % map.box[axis];
      is_inside &= at < map.dims[axis];
      start += at * map.strides[axis];
    }
    for (unsigned along = 0; is_inside && along < row_bytes; along += CHUNK_BYTES) {
      int64_t at = first + along, left = end - at;
      if (at < 0 || left <= 0) continue;
      unsigned offset = swizzled(box.offset + row * row_bytes + along, map.swizzle_bytes);
      visit(offset, start + at, left < CHUNK_BYTES ? left : CHUNK_BYTES);
    }
  }
}

// Every byte of the box counts on the mbarrier, inside the tensor or not.
void load(const Box &box, const void *mbarrier, unsigned rank) {
  Event end = send_bytes(mbarrier, rank, box.offset, box.bytes, box.line);
  unsigned char *incoming = start_load(rank, box.offset, box.bytes, box.map.swizzle_bytes, end, box.line);
  memset(incoming + box.offset, 0, box.bytes);
  for_each_chunk(box, [&](unsigned offset, const unsigned char *global, size_t bytes) {
    if (tc_checks_races) record_load_source(global, bytes, end);
    memcpy(incoming + offset, global, bytes);
  });
}

// It shows an overwritten source even without the race check.
uint64_t checksum(const Box &box) {
  uint64_t sum = 0;
  for (unsigned at = 0; at < box.bytes; at += sizeof sum)
    sum = (sum ^ sum >> 32 ^ *(uint64_t *)(tc_shared_start + box.offset + at)) * 0x9e3779b97f4a7c15;
  return sum;
}

// The wait is only for the reading, so to the race check the writing never ends.
void complete(const Store &store) {
  const Box &box = store.box;
  if (checksum(box) != store.checksum)
    fail("race in shared memory from byte %u: a thread overwrote what the TMA store on line %d of %s may still "
         "be reading", box.offset, box.line, current_name().text);
  finish_store(box.offset, box.bytes);
  for_each_chunk(box, [](unsigned offset, unsigned char *global, size_t bytes) {
    if (tc_checks_races) record_access(global, bytes, COPY_START);
    memcpy(global, tc_shared_start + offset, bytes);
  });
}
}  // namespace

void create_store_queue() {
  stores = nullptr;
  store_count = 0;
}

void require_stores_done() {
  if (store_count)
    fail("%s never waits for its TMA store on line %d, which may read shared memory after the block has ended",
         thread_name(stores->thread).text, stores->box.line);
}

void tc_start_tma_load(int line, void *shared, const void *map, void *mbarrier, tc_corner corner) {
  load(checked_box("TMA load", shared, map, corner, line), mbarrier, rank_of(current_thread));
}

// Each receiver gets the data, and the count of bytes, where the sender has these addresses.
void tc_start_tma_multicast(int line, void *shared, const void *map, void *mbarrier, unsigned blocks,
                            tc_corner corner) {
  Box box = checked_box("TMA load", shared, map, corner, line);
  if (!blocks) fail("the TMA load on line %d of %s has no receiver", line, current_name().text);
  for (unsigned rank = 0; blocks >> rank; rank++)
    if (blocks >> rank & 1) load(box, mbarrier, rank);
}

void tc_start_tma_store(int line, const void *shared, const void *map, tc_corner corner) {
  Box box = checked_box("TMA store", shared, map, corner, line);
  for (int at : box.corner)
    if (at < 0) fail("the TMA store on line %d of %s has a negative coordinate", line, current_name().text);
  if (!stores) stores = (Store *)allocate(MOST_STORES * sizeof(Store));
  if (store_count == MOST_STORES) fail("the emulator keeps at most %u TMA stores in flight", MOST_STORES);
  start_store(box.offset, box.bytes, line);
  stores[store_count++] = {box, current_thread, 0, checksum(box)};
}

// The first commit after a store closes its own group.
void tc_tma_store_commit() {
  for (Store *store = stores; store < stores + store_count; store++)
    store->commits += store->thread == current_thread;
}

void tc_wait_for_tma_stores(int pending_groups) {
  unsigned kept = 0;
  for (Store *store = stores; store < stores + store_count; store++)
    if (store->thread == current_thread && store->commits > (unsigned)pending_groups) complete(*store);
    else stores[kept++] = *store;
  store_count = kept;
}
