// What TMA and wgmma, which PTX calls the async proxy, do to shared memory. Each 16-byte chunk has
// a record of that, so races among them are found in every build.
//
// Only the race check sees ordinary accesses. Without it, the proxy has its own copy of shared
// memory, which catches up after any thread's proxy fence, and must agree with the original when read.
#include "engine.h"

namespace {
struct Chunk {
  Event loaded;  // the end of the last TMA load, unless a thread has written here since
  int load_line, store_line, product_line;
  unsigned swizzle_bytes, fences;  // of that load, and the block's count when it started
  Event stored;                    // the wait for the last TMA store
  unsigned stores_in_flight;
  unsigned products[MAX_THREADS / WARPGROUP_SIZE];  // each warpgroup's count at its last wgmma here
};

struct Proxy {
  Chunk *chunks;
  unsigned char *copy, *incoming;  // `incoming` has the data of the loads in flight
  bool is_used, is_behind;
  unsigned fences;
};
Proxy proxies[MAX_BLOCKS];

// Most kernels never use the proxy, and pay nothing for it.
Proxy &proxy_of(unsigned rank) {
  Proxy &proxy = proxies[rank];
  if (proxy.is_used) return proxy;
  size_t chunk_bytes = (shared_size / CHUNK_BYTES + 1) * sizeof(Chunk);
  if (!proxy.chunks) {
    proxy.chunks = (Chunk *)allocate(chunk_bytes + 2 * shared_size);
    proxy.copy = (unsigned char *)proxy.chunks + chunk_bytes;
    proxy.incoming = proxy.copy + shared_size;
  }
  memset(proxy.chunks, 0, chunk_bytes);
  memset(proxy.copy, GARBAGE, shared_size);
  proxy.is_used = true;
  return proxy;
}

// An access by the current thread, or by an instruction that it started.
struct Doer { const char *instruction; int line; };

Text name_of(Doer doer) {
  if (!doer.instruction) return current_name();
  return printed("the %s line %d of %s", doer.instruction, doer.line, current_name().text);
}

void require_load_done(const Chunk &chunk, unsigned offset, Doer doer, const char *does) {
  if (knows(current_thread, chunk.loaded)) return;
  unsigned mbarrier = chunk.loaded.agent - phases_done(0, 0).agent, phase = chunk.loaded.time - 1;
  fail("race in shared memory at byte %u: %s %s what the TMA load on line %d may still be writing, with no wait "
       "for phase %u (parity %u) of %s", offset, name_of(doer).text, does, chunk.load_line, phase, phase % 2,
       mbarrier_name(mbarrier).text);
}

void require_unused(const Chunk &chunk, unsigned rank, unsigned offset, Doer doer) {
  require_load_done(chunk, offset, doer, "overwrites");
  if (chunk.stores_in_flight || !knows(current_thread, chunk.stored))
    fail("race in shared memory at byte %u: %s overwrites what the TMA store on line %d of %s may still be "
         "reading", offset, name_of(doer).text, chunk.store_line, block_name(rank).text);
  for (unsigned warp = 0; chunk.product_line && warp < block_threads; warp += WARP_SIZE) {
    unsigned thread = rank * MAX_THREADS + warp;
    if (!knows(current_thread, product_done(thread, chunk.products[warp / WARPGROUP_SIZE])))
      fail("race in shared memory at byte %u: %s overwrites what the wgmma after line %d of %s may still be "
           "reading", offset, name_of(doer).text, chunk.product_line, thread_name(thread).text);
  }
}

void require_readable(const Proxy &proxy, unsigned offset, bool by_wgmma, int line) {
  const Chunk &chunk = proxy.chunks[offset / CHUNK_BYTES];
  Doer doer = {by_wgmma ? "wgmma after" : "TMA store on", line};
  require_load_done(chunk, offset, doer, "reads");
  if (tc_checks_races) {
    if (!chunk.loaded.time) check_async_read(offset, by_wgmma, line);
  } else if (memcmp(proxy.copy + offset, tc_shared_start + offset, CHUNK_BYTES)) {
    fail("missing proxy fence: %s reads byte %u of shared memory, which a thread wrote with no fence after it",
         name_of(doer).text, offset);
  }
}
}  // namespace

void create_async_proxy() { memset(proxies, 0, sizeof proxies); }

void reset_async_proxy() {
  for (Proxy &proxy : proxies) proxy.is_used = proxy.is_behind = false;
}

// Each of a block's threads may fence, so the copy is made later, and once.
void publish_fenced_writes(unsigned rank) {
  if (proxies[rank].is_behind) memcpy(proxy_of(rank).copy, shared_memory(rank), shared_size);
  proxies[rank].is_behind = false;
}

// Fills the destination with garbage, and returns where the data is to wait until `finish_load`.
unsigned char *start_load(unsigned rank, unsigned offset, unsigned bytes, unsigned swizzle_bytes, Event end,
                          int line) {
  Proxy &proxy = proxy_of(rank);
  for (unsigned at = offset; at < offset + bytes; at += CHUNK_BYTES) {
    Chunk &chunk = proxy.chunks[at / CHUNK_BYTES];
    require_unused(chunk, rank, at, {"TMA load on", line});
    chunk = {end, line, 0, 0, swizzle_bytes, proxy.fences};
  }
  if (tc_checks_races) check_load_destination(rank, offset, bytes, line);
  memset(shared_memory(rank) + offset, GARBAGE, bytes);
  return proxy.incoming;
}

void finish_load(unsigned offset, unsigned bytes) {
  Proxy &proxy = proxy_of(rank_of(current_thread));
  memcpy(tc_shared_start + offset, proxy.incoming + offset, bytes);
  memcpy(proxy.copy + offset, proxy.incoming + offset, bytes);
}

void start_store(unsigned offset, unsigned bytes, int line) {
  publish_fenced_writes(rank_of(current_thread));
  Proxy &proxy = proxy_of(rank_of(current_thread));
  for (unsigned at = offset; at < offset + bytes; at += CHUNK_BYTES) {
    require_readable(proxy, at, false, line);
    proxy.chunks[at / CHUNK_BYTES].stores_in_flight++;
    proxy.chunks[at / CHUNK_BYTES].store_line = line;
  }
}

void finish_store(unsigned offset, unsigned bytes) {
  Proxy &proxy = proxy_of(rank_of(current_thread));
  for (unsigned at = offset; at < offset + bytes; at += CHUNK_BYTES) {
    proxy.chunks[at / CHUNK_BYTES].stores_in_flight--;
    proxy.chunks[at / CHUNK_BYTES].stored = present();
  }
}

// `product` counts the warpgroup's wgmma, from 1.
void start_product_reads(const unsigned *offsets, unsigned count, unsigned swizzle_bytes, unsigned product,
                         int line) {
  publish_fenced_writes(rank_of(current_thread));
  Proxy &proxy = proxy_of(rank_of(current_thread));
  for (const unsigned *offset = offsets; offset < offsets + count; offset++) {
    if (*offset + CHUNK_BYTES > shared_size) fail_at_address(tc_shared_start + *offset);
    require_readable(proxy, *offset, true, line);
    Chunk &chunk = proxy.chunks[*offset / CHUNK_BYTES];
    // Without the race check, a fence since the load may mean that threads have rewritten the chunk.
    bool is_as_loaded = chunk.loaded.time && (tc_checks_races || chunk.fences == proxy.fences);
    if (is_as_loaded && chunk.swizzle_bytes != swizzle_bytes)
      fail("wrong swizzle: the wgmma after line %d of %s reads byte %u of shared memory with a swizzle of %u "
           "bytes, but the TMA load on line %d wrote it with one of %u", line, current_name().text, *offset,
           swizzle_bytes, chunk.load_line, chunk.swizzle_bytes);
    chunk.products[current_thread % MAX_THREADS / WARPGROUP_SIZE] = product;
    chunk.product_line = line;
  }
}

// For an ordinary access by the current thread.
void check_against_async_proxy(unsigned offset, unsigned bytes, bool writes) {
  Proxy &proxy = proxies[rank_of(current_thread)];
  if (!proxy.is_used) return;
  for (unsigned at = offset; at < offset + bytes; at = round_up(at + 1, CHUNK_BYTES)) {
    Chunk &chunk = proxy.chunks[at / CHUNK_BYTES];
    if (!writes) {
      require_load_done(chunk, at, {}, "reads");
      continue;
    }
    require_unused(chunk, rank_of(current_thread), at, {});
    chunk.loaded = {};
  }
}

void tc_fence_proxy_async() {
  Proxy &proxy = proxies[rank_of(current_thread)];
  proxy.fences++;
  proxy.is_behind = !tc_checks_races;
  fence_mbarriers_for_tma();
  if (tc_checks_races) fence_known_writes();
}
