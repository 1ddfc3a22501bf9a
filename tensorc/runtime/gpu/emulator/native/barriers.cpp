// A block's sixteen barriers, of which __syncthreads uses the first, and the cluster's barrier.
#include "engine.h"

namespace {
constexpr unsigned BARRIERS = 16;

struct Barrier {
  uint32_t warps;    // a bit for each that has arrived
  Event last_round;  // Whoever knows of this knows that the last round has ended.
  Clock *clock;
};
Barrier barriers[MAX_BLOCKS][BARRIERS];

// Warps may come to a named barrier from different lines, but not to __syncthreads.
void require_same_barrier(unsigned first, unsigned second) {
  if (!stops[first].count || stops[first].count != stops[second].count) require_same_stop(first, second);
}
}  // namespace

void reset_barriers() { memset(barriers, 0, cluster_blocks * sizeof *barriers); }

// A barrier counts whole warps.
void arrive_at_barrier(unsigned first_lane) {
  Stop stop = stops[first_lane];
  unsigned rank = rank_of(first_lane), start = rank * MAX_THREADS;
  Barrier &barrier = barriers[rank][stop.which];
  become(first_lane);
  if (barrier.warps) require_same_barrier(start + __builtin_ctz(barrier.warps) * WARP_SIZE, first_lane);
  if (!knows(first_lane, barrier.last_round))
    fail("too many threads at a barrier: %s may come to barrier %u on line %d before its last round has ended",
         current_name().text, stop.which, stop.line);
  barrier.warps |= 1u << (first_lane - start) / WARP_SIZE;
  Event arrival = present();
  for (unsigned thread = first_lane; thread < group_end(first_lane, WARP_SIZE); thread++)
    release(thread, barrier.clock);
  if (__builtin_popcount(barrier.warps) * WARP_SIZE < (stop.count ? stop.count : block_threads)) return;

  for (unsigned thread = 0; thread < block_threads; thread++)
    if (barrier.warps >> thread / WARP_SIZE & 1) {
      acquire(start + thread, barrier.clock);
      stops[start + thread] = {};
    }
  drop(barrier.clock);
  barrier = {0, arrival};
  publish_fenced_writes(rank);
}

// It doesn't wait for threads that have returned. Returns whether any threads passed.
bool pass_cluster_barrier() {
  for (unsigned thread = 0; thread < thread_numbers; thread++)
    if (stops[thread].kind != Stop::CLUSTER_BARRIER && stops[thread].kind != Stop::END) return false;
  Clock *clock = nullptr;
  for (unsigned thread = 0; thread < thread_numbers; thread++)
    if (stops[thread].kind == Stop::CLUSTER_BARRIER) release(thread, clock);
  if (!clock) return false;
  for (unsigned thread = 0; thread < thread_numbers; thread++)
    if (stops[thread].kind == Stop::CLUSTER_BARRIER) {
      acquire(thread, clock);
      stops[thread] = {};
    }
  drop(clock);
  for (unsigned rank = 0; rank < cluster_blocks; rank++) publish_fenced_writes(rank);
  return true;
}

void tc_barrier(int line) { stop_at({Stop::BARRIER, line}); }

void tc_named_barrier(int number, int threads, int line) {
  if ((unsigned)number >= BARRIERS || threads <= 0 || threads % WARP_SIZE ||
      (unsigned)threads > round_up(block_threads, WARP_SIZE))
    fail("%s asks on line %d for barrier %d with %d threads, but there are %u barriers, for whole warps of "
         "the block", current_name().text, line, number, threads, BARRIERS);
  stop_at({Stop::BARRIER, line, (unsigned)number, (unsigned)threads});
}

void tc_cluster_barrier(int line) { stop_at({Stop::CLUSTER_BARRIER, line}); }
