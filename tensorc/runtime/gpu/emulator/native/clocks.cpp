// Vector clocks, which say what happens before what on any GPU, whatever order threads ran in here.
//
// A clock has a time for each agent. A thread's time counts its releases. A warp has two, which
// count the instructions at which its lanes met, and its finished wgmma. An mbarrier's counts its
// phases. Last comes, for each thread, the time up to which a proxy fence has followed its writes.
//
// Threads that passed the same barrier share one clock, which then never changes. So a barrier
// costs as much as one clock, and not as one for each thread.
#include "engine.h"

struct Clock {
  unsigned users;
  bool is_fenced;
  uint64_t serial, last_released, last_joined;  // the last two are other clocks' serials
  Clock *joined, *fenced, *next_free;           // what the last join, and a fence, made of this one
  unsigned times[];
};

namespace {
struct Knowledge { Clock *clock; unsigned time, fenced_time; };
Knowledge knowledge[MAX_CLUSTER_THREADS];
unsigned warp_times[MAX_CLUSTER_THREADS / WARP_SIZE][2];
unsigned first_mbarrier_agent, first_fence_agent, agents;

char *clock_space;
size_t clock_bytes, clocks_made;
Clock *free_clocks;
uint64_t last_serial;

unsigned warp_agent(unsigned thread) { return thread_numbers + thread / WARP_SIZE * 2; }

Clock *new_clock() {
  Clock *clock = free_clocks ? free_clocks : (Clock *)(clock_space + clocks_made++ * clock_bytes);
  if (free_clocks) free_clocks = clock->next_free;
  memset(clock, 0, clock_bytes);
  clock->users = 1;
  clock->serial = ++last_serial;
  return clock;
}

void merge(Clock *__restrict into, const Clock *__restrict from) {
  for (unsigned eight = 0; eight < agents; eight += 8)
    for (size_t at = 0; at < 8; at++) {
      unsigned &time = into->times[eight + at], other = from->times[eight + at];
      time = time > other ? time : other;
    }
}

void share(Clock *&place, Clock *clock) {
  clock->users++;
  drop(place);
  place = clock;
}
}  // namespace

void create_clocks() {
  first_mbarrier_agent = warp_agent(thread_numbers - 1) + 2;
  first_fence_agent = first_mbarrier_agent + (tc_has_partial_barriers ? MAX_MBARRIERS : 0);
  agents = round_up(first_fence_agent + (tc_checks_races ? thread_numbers : 0), 8);
  clock_bytes = sizeof(Clock) + agents * sizeof(unsigned);
  // A thread holds at most two clocks, an mbarrier four, and a block's barriers one each.
  clock_space = (char *)allocate((2 * thread_numbers + 4 * MAX_MBARRIERS + 32 * MAX_BLOCKS) * clock_bytes);
}

void reset_clocks() {
  clocks_made = 0;
  free_clocks = nullptr;
  Clock *first = new_clock();
  first->users = thread_numbers;
  for (unsigned thread = 0; thread < thread_numbers; thread++) knowledge[thread] = {first, 1, 0};
  memset(warp_times, 0, round_up(thread_numbers, WARP_SIZE) / WARP_SIZE * sizeof *warp_times);
}

Event present() { return {current_thread, knowledge[current_thread].time}; }
Event next_meeting(unsigned thread) { return {warp_agent(thread), warp_times[thread / WARP_SIZE][0] + 1}; }
Event product_done(unsigned thread, unsigned products) { return {warp_agent(thread) + 1, products}; }
Event phases_done(unsigned mbarrier, unsigned phases) { return {first_mbarrier_agent + mbarrier, phases}; }
Event proxy_fence_after(Event write) { return {first_fence_agent + write.agent, write.time}; }

void reach(unsigned thread, Event of_its_warp) {
  warp_times[thread / WARP_SIZE][of_its_warp.agent - warp_agent(thread)] = of_its_warp.time;
}

bool has(const Clock *clock, Event event) { return clock->times[event.agent] >= event.time; }
const Clock *clock_of(unsigned thread) { return knowledge[thread].clock; }
uint64_t serial_of(const Clock *clock) { return clock->serial; }

bool knows(unsigned thread, Event event) {
  if (event.agent == thread || has(clock_of(thread), event)) return true;
  if (event.agent == first_fence_agent + thread) return knowledge[thread].fenced_time >= event.time;
  unsigned which = event.agent - warp_agent(thread);
  return which < 2 && warp_times[thread / WARP_SIZE][which] >= event.time;
}

// This and `release` change a clock, so they must come before it is acquired. Null is an empty one.
void add(Clock *&clock, Event event) {
  if (!clock) clock = new_clock();
  if (!has(clock, event)) clock->times[event.agent] = event.time;
}

void release(unsigned thread, Clock *&clock) {
  Knowledge &own = knowledge[thread];
  add(clock, {thread, own.time++});
  for (unsigned which = 0; which < 2; which++)
    add(clock, {warp_agent(thread) + which, warp_times[thread / WARP_SIZE][which]});
  if (tc_checks_races) add(clock, proxy_fence_after({thread, own.fenced_time}));
  if (clock->last_released != own.clock->serial) merge(clock, own.clock);
  clock->last_released = own.clock->serial;
}

void acquire(unsigned thread, Clock *clock) {
  Clock *&own = knowledge[thread].clock;
  if (clock->last_joined != own->serial) {
    drop(clock->joined);
    clock->joined = new_clock();
    merge(clock->joined, clock);
    merge(clock->joined, own);
    clock->last_joined = own->serial;
  }
  share(own, clock->joined);
}

void drop(Clock *&clock) {
  if (clock && !--clock->users) {
    drop(clock->joined);
    drop(clock->fenced);
    clock->next_free = free_clocks;
    free_clocks = clock;
  }
  clock = nullptr;
}

// A proxy fence may stand anywhere between a write and its reader, so it covers others' writes too.
void fence_known_writes() {
  Knowledge &own = knowledge[current_thread];
  own.fenced_time = own.time++;
  if (own.clock->is_fenced) return;
  if (!own.clock->fenced) {
    Clock *fenced = own.clock->fenced = new_clock();
    merge(fenced, own.clock);
    for (unsigned thread = 0; thread < thread_numbers; thread++)
      add(fenced, proxy_fence_after({thread, fenced->times[thread]}));
    fenced->is_fenced = true;
  }
  share(own.clock, own.clock->fenced);
}
