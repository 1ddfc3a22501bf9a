// mbarriers. A phase ends when its arrivals and the bytes that they expect have come.
//
// On a GPU, timing decides which phase a signal counts for, and which phase a parity means. So two
// rules make the verdict the same at any timing: a signal must be ordered after the end of the phase
// before its own, and a wait must be ordered before the end of the phase after its own.
//
// A TMA load's bytes count when it starts, and its data arrives only when a thread waits for them.
#include "engine.h"

namespace {
constexpr unsigned MOST_COUNTED = (1 << 20) - 1, MOST_LOADS = 4096;
// The eight bytes in shared memory hold this plus the mbarrier's number.
constexpr uint64_t MARK = 0x7272616262000000;

struct Load { unsigned offset, bytes, phase, thread; int line; };
struct Wait { Event event, meeting; int line; };

struct Mbarrier {
  unsigned rank, offset, arrivals;
  Event init, fenced_for_tma, fenced_for_cluster;  // The fences have time 0 until they come.
  unsigned phase, pending, expected_bytes, sent_bytes, load_count;
  Clock *signals, *last_phase;
  Wait waits[MAX_THREADS];  // each thread's latest
  Load loads[MOST_LOADS];   // whose data hasn't arrived
};
Mbarrier *mbarriers;
unsigned mbarrier_count;

// Each thread's latest arrival in each other block.
struct Arrival { unsigned time; int line; };
Arrival (*remote_arrivals)[MAX_BLOCKS];
bool has_remote_arrivals;

unsigned number_of(const Mbarrier &mbarrier) { return &mbarrier - mbarriers; }
Text name_of(const Mbarrier &mbarrier) { return mbarrier_name(number_of(mbarrier)); }
bool knows_fence(Event fence) { return fence.time && knows(current_thread, fence); }

unsigned offset_of(const void *address) {
  require_shared(address, 8, "an mbarrier");
  require_aligned(address, 8, "mbarrier");
  return (const unsigned char *)address - tc_shared_start;
}

Mbarrier *mbarrier_at(unsigned rank, unsigned offset) {
  uint64_t number = *(uint64_t *)(shared_memory(rank) + offset) - MARK;
  if (number >= mbarrier_count) return nullptr;
  return mbarriers[number].rank == rank && mbarriers[number].offset == offset ? &mbarriers[number] : nullptr;
}

// Finds the mbarrier that a block has where the current thread's block has `address`.
Mbarrier &find(const void *address, unsigned rank, int line) {
  if (rank >= cluster_blocks)
    fail("%s signals block %u on line %d, but its cluster has %u", current_name().text, rank, line,
         cluster_blocks);
  unsigned offset = offset_of(address);
  Mbarrier *mbarrier = mbarrier_at(rank, offset);
  if (!mbarrier || !knows(current_thread, mbarrier->init))
    fail("uninitialised mbarrier: %s uses byte %u of %s on line %d, but no mbarrier's init there is ordered "
         "before that, or it was overwritten", current_name().text, offset, block_name(rank).text, line);
  if (rank != rank_of(current_thread) && !knows_fence(mbarrier->fenced_for_cluster))
    fail("missing mbarrier-init fence: %s signals %s on line %d, from another block", current_name().text,
         name_of(*mbarrier).text, line);
  return *mbarrier;
}

bool knows_phase(const Mbarrier &mbarrier, unsigned phases) {
  return knows(current_thread, phases_done(number_of(mbarrier), phases));
}

[[noreturn]] void report_overtaken_wait(const Mbarrier &mbarrier, unsigned thread, int line, unsigned phases) {
  fail("wrong parity or early arrival: %s waits on line %d with parity %u for %s, but phase %u, which has the "
       "other parity, may end before that wait does", thread_name(thread).text, line, (phases + 1) % 2,
       name_of(mbarrier).text, phases);
}

void end_phase_if_complete(Mbarrier &mbarrier, int line) {
  if (mbarrier.pending) return;
  if (mbarrier.sent_bytes > mbarrier.expected_bytes)
    fail("too few bytes expected: phase %u of %s expects %u, but is sent %u, as of line %d of %s", mbarrier.phase,
         name_of(mbarrier).text, mbarrier.expected_bytes, mbarrier.sent_bytes, line, current_name().text);
  if (mbarrier.sent_bytes < mbarrier.expected_bytes) return;
  for (unsigned at = 0; at < block_threads; at++) {
    const Wait &wait = mbarrier.waits[at];
    if (!has(mbarrier.signals, wait.event) && !has(mbarrier.signals, wait.meeting))
      report_overtaken_wait(mbarrier, wait.event.agent, wait.line, mbarrier.phase);
  }
  add(mbarrier.signals, phases_done(number_of(mbarrier), ++mbarrier.phase));
  drop(mbarrier.last_phase);
  mbarrier.last_phase = mbarrier.signals;
  mbarrier.signals = nullptr;
  mbarrier.pending = mbarrier.arrivals;
  mbarrier.expected_bytes = mbarrier.sent_bytes = 0;
}

void arrive(Mbarrier &mbarrier, unsigned bytes, int line) {
  if (!mbarrier.pending || !knows_phase(mbarrier, mbarrier.phase))
    fail("too many arrivals, or a missing wait or wrong parity before one: %s arrives on line %d at %s, whose "
         "phase %u has had its %u and may not have ended", current_name().text, line, name_of(mbarrier).text,
         mbarrier.phase - !!mbarrier.pending, mbarrier.arrivals);
  if (bytes > MOST_COUNTED - mbarrier.expected_bytes)
    fail("%s expects %u bytes on line %d, but a phase counts at most %u", current_name().text, bytes, line,
         MOST_COUNTED);
  mbarrier.expected_bytes += bytes;
  mbarrier.pending--;
  release(current_thread, mbarrier.signals);
  end_phase_if_complete(mbarrier, line);
}

void deliver_loads(Mbarrier &mbarrier) {
  unsigned done = 0;
  for (; done < mbarrier.load_count && mbarrier.loads[done].phase < mbarrier.phase; done++)
    finish_load(mbarrier.loads[done].offset, mbarrier.loads[done].bytes);
  mbarrier.load_count -= done;
  if (done) memmove(mbarrier.loads, mbarrier.loads + done, mbarrier.load_count * sizeof(Load));
}

void fence_own_mbarriers(Event Mbarrier::*fence) {
  for (Mbarrier *one = mbarriers; one < mbarriers + mbarrier_count; one++)
    if (one->init.agent == current_thread && !(one->*fence).time) one->*fence = present();
}

void require_arrivals_seen(unsigned rank) {
  Clock *at_the_end = nullptr;
  for (unsigned at = 0; at < block_threads; at++) release(rank * MAX_THREADS + at, at_the_end);
  for (unsigned thread = 0; thread < thread_numbers; thread++) {
    auto [time, line] = remote_arrivals[thread][rank];
    if (!has(at_the_end, {thread, time}))
      fail("%s may end before %s arrives at its mbarrier on line %d", block_name(rank).text,
           thread_name(thread).text, line);
  }
  drop(at_the_end);
}
}  // namespace

void create_mbarriers() {
  has_remote_arrivals = false;
  if (!tc_has_partial_barriers) return;
  mbarriers = (Mbarrier *)allocate(MAX_MBARRIERS * sizeof(Mbarrier));
  remote_arrivals = (Arrival(*)[MAX_BLOCKS])allocate(thread_numbers * sizeof *remote_arrivals);
}

void reset_mbarriers() {
  if (has_remote_arrivals) memset(remote_arrivals, 0, thread_numbers * sizeof *remote_arrivals);
  has_remote_arrivals = false;
  mbarrier_count = 0;
}

unsigned phases_ended(unsigned mbarrier) { return mbarriers[mbarrier].phase; }

Text mbarrier_name(unsigned number) {
  const Mbarrier &mbarrier = mbarriers[number];
  return printed("the mbarrier at byte %u of %s", mbarrier.offset, block_name(mbarrier.rank).text);
}

Text describe_phase(unsigned number) {
  const Mbarrier &mbarrier = mbarriers[number];
  return printed("whose phase %u lacks %u of its %u arrivals, and has been sent %u of %u expected bytes",
                 mbarrier.phase, mbarrier.pending, mbarrier.arrivals, mbarrier.sent_bytes,
                 mbarrier.expected_bytes);
}

// Counts a TMA load into a block's shared memory, and returns the event that completes it.
Event send_bytes(const void *address, unsigned rank, unsigned offset, unsigned bytes, int line) {
  Mbarrier &mbarrier = find(address, rank, line);
  if (!knows_fence(mbarrier.fenced_for_tma))
    fail("missing mbarrier-init fence: the TMA load on line %d of %s signals %s", line, current_name().text,
         name_of(mbarrier).text);
  if (!knows_phase(mbarrier, mbarrier.phase))
    fail("too few bytes expected, or a missing wait before a TMA load: the one on line %d of %s signals %s, "
         "whose phase %u has been sent all that it expects and may not have ended", line, current_name().text,
         name_of(mbarrier).text, mbarrier.phase - 1);
  if (mbarrier.load_count == MOST_LOADS) fail("the emulator keeps at most %u TMA loads in flight", MOST_LOADS);
  mbarrier.loads[mbarrier.load_count++] = {offset, bytes, mbarrier.phase, current_thread, line};
  mbarrier.sent_bytes += bytes;
  release(current_thread, mbarrier.signals);
  Event end = phases_done(number_of(mbarrier), mbarrier.phase + 1);
  end_phase_if_complete(mbarrier, line);
  return end;
}

// NVIDIA's guide puts a proxy fence between an init and TMA's use, and CUTLASS the init fence.
void fence_mbarriers_for_tma() { fence_own_mbarriers(&Mbarrier::fenced_for_tma); }

void require_mbarriers_done() {
  for (Mbarrier *one = mbarriers; one < mbarriers + mbarrier_count; one++)
    if (one->load_count)
      fail("%s ends without waiting for the TMA load on line %d of %s", block_name(one->rank).text,
           one->loads[0].line, thread_name(one->loads[0].thread).text);
  for (unsigned rank = 0; has_remote_arrivals && rank < cluster_blocks; rank++) require_arrivals_seen(rank);
}

void tc_mbarrier_init(unsigned long long *address, unsigned arrivals, int line) {
  unsigned rank = rank_of(current_thread), offset = offset_of(address);
  if (!arrivals || arrivals > MOST_COUNTED)
    fail("%s gives an mbarrier %u arrivals on line %d, not from 1 to %u", current_name().text, arrivals, line,
         MOST_COUNTED);
  if (Mbarrier *before = mbarrier_at(rank, offset))
    fail("%s initialises %s again on line %d", current_name().text, name_of(*before).text, line);
  if (mbarrier_count == MAX_MBARRIERS) fail("the emulator keeps at most %u mbarriers in a cluster", MAX_MBARRIERS);
  if (tc_checks_races) record_access(address, sizeof *address, WRITE);
  *address = MARK + mbarrier_count;
  Mbarrier &mbarrier = mbarriers[mbarrier_count++];
  memset(&mbarrier, 0, offsetof(Mbarrier, waits) + block_threads * sizeof(Wait));
  mbarrier.rank = rank;
  mbarrier.offset = offset;
  mbarrier.arrivals = mbarrier.pending = arrivals;
  mbarrier.init = present();
}

void tc_mbarrier_init_fence() {
  fence_own_mbarriers(&Mbarrier::fenced_for_cluster);
  fence_mbarriers_for_tma();
}

void tc_mbarrier_arrive(unsigned long long *address, int line) { tc_mbarrier_arrive_expect(address, 0, line); }

void tc_mbarrier_arrive_expect(unsigned long long *address, unsigned bytes, int line) {
  arrive(find(address, rank_of(current_thread), line), bytes, line);
}

void tc_mbarrier_arrive_at(unsigned long long *address, unsigned block, int line) {
  Mbarrier &mbarrier = find(address, block, line);
  if (block != rank_of(current_thread)) {
    remote_arrivals[current_thread][block] = {present().time, line};
    has_remote_arrivals = true;
  }
  arrive(mbarrier, 0, line);
}

// A parity means the latest phase that the thread knows has ended, or else the one after it.
void tc_mbarrier_wait(unsigned long long *address, unsigned parity, int line) {
  if (parity > 1) fail("%s waits with a parity of %u on line %d", current_name().text, parity, line);
  Mbarrier &mbarrier = find(address, rank_of(current_thread), line);
  unsigned known = mbarrier.phase;
  while (!knows_phase(mbarrier, known)) known--;
  unsigned phases = known + (known % 2 == parity);
  if (mbarrier.phase < phases) stop_at({Stop::MBARRIER, line, number_of(mbarrier), phases});
  if (mbarrier.phase > phases) report_overtaken_wait(mbarrier, current_thread, line, phases);
  mbarrier.waits[current_thread % MAX_THREADS] = {present(), next_meeting(current_thread), line};
  if (phases == known) return;
  acquire(current_thread, mbarrier.last_phase);
  deliver_loads(mbarrier);
}
