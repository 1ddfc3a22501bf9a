// The race check. -fsanitize=thread makes a kernel report each access, and these hooks take the
// place of the sanitizer's library. Accesses are ordered only as the clocks say, so the verdict
// doesn't depend on the order in which the emulator runs threads.
#include "engine.h"

namespace {
constexpr unsigned MOST_CLUSTERS = (1 << 24) - 1, MOST_READERS = 1 << 26;

struct Touch {
  uint64_t cluster_plus_one : 24, agent : 14, time : 25, in_flight : 1;
  Event event() const { return {(unsigned)agent, (unsigned)time}; }
};
// If every barrier is for all threads, two readers are enough: if any reader conflicts with a
// writer, then one of these does. Otherwise the rest are kept in a list.
struct Reader { Touch touch; Reader *next; };
struct History { Touch write, reads[2]; Reader *more; };
Reader *readers, *free_readers;
unsigned readers_made;

constexpr size_t SPAN = 1 << 16, BUCKETS = 1 << 12;
struct Shadow { uintptr_t span; Shadow *next; History bytes[SPAN]; };
Shadow **shadows;
const void *status_word;

History &history_of(const unsigned char *byte) {
  uintptr_t address = (uintptr_t)byte;
  Shadow **link = &shadows[address / SPAN % BUCKETS];
  while (*link && (*link)->span != address / SPAN) link = &(*link)->next;
  if (!*link) {
    *link = (Shadow *)allocate(sizeof(Shadow));
    (*link)->span = address / SPAN;
  }
  return (*link)->bytes[address % SPAN];
}

// Calls `visit(history, byte)` for each byte. Neighbours mostly have the same history, and then
// they just take the first one's outcome.
template <class Visit> void for_each_history(const unsigned char *byte, size_t bytes, Visit visit) {
  for (const unsigned char *end = byte + bytes; byte < end;) {
    History *history = &history_of(byte), before = *history;
    visit(*history, byte++);
    if (before.more || history->more) continue;
    for (History *next = history + 1; byte < end && (uintptr_t)byte % SPAN; next++, byte++) {
      if (memcmp(next, &before, sizeof before)) break;
      *next = *history;
    }
  }
}

Touch touch_at(Event event, bool in_flight = false) {
  return {current_cluster + 1, event.agent, event.time, in_flight};
}

bool is_of_this_cluster(Touch touch) { return touch.cluster_plus_one == current_cluster + 1; }

bool is_unordered(Touch earlier, bool shared) {
  // Each cluster has shared memory of its own.
  if (!is_of_this_cluster(earlier)) return earlier.cluster_plus_one && !shared;
  return earlier.in_flight || !knows(current_thread, earlier.event());
}

// `place` is an offset if it is in shared memory.
[[noreturn]] void report_race(bool shared, size_t place, Text doer, const char *does, Touch earlier,
                              const char *did) {
  Text where = printed(shared ? "shared memory at byte %zu" : "global memory at 0x%zx", place);
  unsigned cluster = earlier.cluster_plus_one - 1;
  Text other = printed("a TMA load in the cluster of %s", block_name(0, cluster).text);
  if (earlier.agent < thread_numbers) other = thread_name(earlier.agent, cluster);
  if (earlier.in_flight)
    fail("race in %s: %s %s what a cp.async%s of %s may still be writing", where.text, doer.text, does,
         shared ? "" : ".bulk", other.text);
  fail("race in %s: %s %s what %s %s, with no barrier between them", where.text, doer.text, does, other.text, did);
}

// Drops the listed readers that the current thread is ordered after.
void prune_readers(History &history, bool shared) {
  for (Reader **link = &history.more; Reader *reader = *link;)
    if (is_unordered(reader->touch, shared)) {
      link = &reader->next;
    } else {
      *link = reader->next;
      reader->next = free_readers;
      free_readers = reader;
    }
}

void add_reader(History &history, Touch now, bool shared) {
  bool is_second = is_unordered(history.reads[0], shared);
  // A reader in an earlier cluster conflicts with every later writer, so it stands for the rest.
  if (tc_has_partial_barriers && is_second && is_of_this_cluster(history.reads[0]) &&
      is_unordered(history.reads[1], shared)) {
    prune_readers(history, shared);
    if (!free_readers && readers_made == MOST_READERS) fail("the emulator is out of memory");
    Reader *reader = free_readers ? free_readers : &readers[readers_made++];
    if (free_readers) free_readers = reader->next;
    *reader = {history.reads[1], history.more};
    history.more = reader;
  }
  history.reads[is_second] = now;
}

const Touch *unordered_reader(History &history, bool shared) {
  for (const Touch &read : history.reads)
    if (is_unordered(read, shared)) return &read;
  prune_readers(history, shared);
  return history.more ? &history.more->touch : nullptr;
}

void record(const unsigned char *start, size_t bytes, Access access, Touch now, bool shared) {
  for_each_history(start, bytes, [&](History &history, const unsigned char *byte) {
    auto report = [&](Touch earlier, const char *did) {
      size_t place = shared ? byte - tc_shared_start : (size_t)byte;
      report_race(shared, place, current_name(), access == READ ? "reads" : "writes", earlier, did);
    };
    // Whatever met a copy in flight has been reported already.
    if (access != COPY_END && is_unordered(history.write, shared)) report(history.write, "wrote");
    if (access == READ) return add_reader(history, now, shared);
    if (const Touch *read = unordered_reader(history, shared)) report(*read, "read");
    history.write = now;
  });
}
}  // namespace

void start_race_check(const void *status) {
  if (gridDim.x * gridDim.y * gridDim.z / cluster_blocks > MOST_CLUSTERS)
    fail("the grid is too large to check for races");
  status_word = status;
  shadows = (Shadow **)allocate(BUCKETS * sizeof(Shadow *));
  if (tc_has_partial_barriers) readers = (Reader *)allocate((size_t)MOST_READERS * sizeof(Reader));
  free_readers = nullptr;
  readers_made = 0;
}

void record_access(const void *address, size_t bytes, Access access) {
  if (is_on_a_stack(address)) return check_against_sums(address);
  // Any number of threads may report a failed check in the status.
  if (address == status_word) return;
  auto *start = (const unsigned char *)address;
  bool shared = is_near_shared(address);
  if (shared) {
    require_shared(address, bytes, "an access");
    check_against_async_proxy(start - tc_shared_start, bytes, access != READ);
  }
  record(start, bytes, access, touch_at(present(), access == COPY_START), shared);
}

// A TMA load reads global memory until its mbarrier's phase ends.
void record_load_source(const void *address, size_t bytes, Event end) {
  record((const unsigned char *)address, bytes, READ, touch_at(end), false);
}

void check_load_destination(unsigned rank, unsigned offset, unsigned bytes, int line) {
  for_each_history(shared_memory(rank) + offset, bytes, [&](History &history, const unsigned char *byte) {
    const Touch *earlier = is_unordered(history.write, true) ? &history.write : unordered_reader(history, true);
    if (!earlier) return;
    Text doer = printed("the TMA load on line %d of %s", line, current_name().text);
    const char *did = earlier == &history.write ? "wrote" : "read";
    report_race(true, byte - shared_memory(rank), doer, "overwrites", *earlier, did);
  });
}

// Checks a chunk that wgmma or a TMA store reads against threads' writes. Every thread of a warpgroup
// starts a wgmma, so for that it isn't enough that the current one wrote the chunk or fenced it.
void check_async_read(unsigned offset, bool by_wgmma, int line) {
  auto is_known = [&](Event event) {
    return by_wgmma ? has(clock_of(current_thread), event) : knows(current_thread, event);
  };
  for_each_history(tc_shared_start + offset, CHUNK_BYTES, [&](History &history, const unsigned char *byte) {
    Touch write = history.write;
    if (!is_of_this_cluster(write)) return;
    bool is_ordered = !write.in_flight && is_known(write.event());
    if (is_ordered && is_known(proxy_fence_after(write.event()))) return;
    Text doer = printed("the %s line %d of %s", by_wgmma ? "wgmma after" : "TMA store on", line, current_name().text);
    if (!is_ordered) report_race(true, byte - tc_shared_start, doer, "reads", write, "wrote");
    fail("missing proxy fence: %s reads byte %td of shared memory, which %s wrote with no fence between them",
         doer.text, byte - tc_shared_start, thread_name(write.agent).text);
  });
}

#define HOOKS(kind, bytes)                                                              \
  void __tsan_##kind##read##bytes(void *address) { record_access(address, bytes, READ); } \
  void __tsan_##kind##write##bytes(void *address) { record_access(address, bytes, WRITE); }

extern "C" {
HOOKS(, 1) HOOKS(, 2) HOOKS(, 4) HOOKS(, 8) HOOKS(, 16)
HOOKS(unaligned_, 2) HOOKS(unaligned_, 4) HOOKS(unaligned_, 8) HOOKS(unaligned_, 16)
void __tsan_read_range(void *address, size_t bytes) { record_access(address, bytes, READ); }
void __tsan_write_range(void *address, size_t bytes) { record_access(address, bytes, WRITE); }
void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}

// Clang reports the copy of a struct through these.
void *__tsan_memmove(void *to, const void *from, size_t bytes) {
  record_access(from, bytes, READ);
  record_access(to, bytes, WRITE);
  return memmove(to, from, bytes);
}
void *__tsan_memcpy(void *to, const void *from, size_t bytes) { return __tsan_memmove(to, from, bytes); }
void *__tsan_memset(void *to, int value, size_t bytes) {
  record_access(to, bytes, WRITE);
  return memset(to, value, bytes);
}
}
