// Says why threads can't go on: they have parted where they must stay together, or all of them wait.
#include "engine.h"

namespace {
Text describe(unsigned thread) {
  auto [kind, line, which, count] = stops[thread];
  switch (kind) {
    case Stop::BARRIER:
      if (!count) return printed("waits at the barrier on line %d", line);
      return printed("waits at barrier %u for %u threads on line %d", which, count, line);
    case Stop::CLUSTER_BARRIER: return printed("waits at the cluster's barrier on line %d", line);
    case Stop::MBARRIER:
      return printed("waits on line %d with parity %u for %s, %s", line, (count - 1) % 2,
                     mbarrier_name(which).text, describe_phase(which).text);
    case Stop::WARP_OPERATION:
      return printed("waits at the %s on line %d", operation_name((tc_warp_operation)which), line);
    case Stop::WGMMA_WAIT: return printed("waits for wgmma on line %d", line);
    case Stop::SETMAXNREG:
      return printed("waits at the setmaxnreg for %u registers on line %d, with %u to spare for each of a "
                     "warpgroup's threads", count, line, spare_registers(rank_of(thread)));
    default: return printed("has returned");
  }
}

bool takes_a_warpgroup(Stop stop) { return stop.kind == Stop::WGMMA_WAIT || stop.kind == Stop::SETMAXNREG; }

// A thread that has returned will never join those that need it.
void require_no_absentee(unsigned thread) {
  bool takes_the_block = stops[thread].kind == Stop::BARRIER && !stops[thread].count;
  if (!takes_the_block && !takes_a_warpgroup(stops[thread])) return;
  unsigned size = takes_the_block ? MAX_THREADS : WARPGROUP_SIZE, first = thread / size * size;
  for (unsigned other = first; other < group_end(first, size); other++)
    if (stops[other].kind == Stop::END) require_same_stop(thread, other);
}
}  // namespace

void require_same_stop(unsigned first, unsigned second) {
  Stop a = stops[first], b = stops[second];
  if (a == b) return;
  const char *fault = "not all threads reach a barrier";
  if (takes_a_warpgroup(a) || takes_a_warpgroup(b)) fault = "not all threads reach a warpgroup operation";
  if (a.kind == Stop::WARP_OPERATION || b.kind == Stop::WARP_OPERATION)
    fault = "not all lanes reach a warp operation";
  fail("%s: %s %s, but %s %s", fault, thread_name(first).text, describe(first).text,
       thread_name(second).text, describe(second).text);
}

void report_deadlock() {
  constexpr unsigned MOST_LINES = 12;
  char lines[MOST_LINES * 2 * sizeof(Text)], *end = lines;
  for (unsigned thread = 0, count = 0; thread < thread_numbers && count < MOST_LINES; thread++) {
    if (stops[thread].kind == Stop::END) continue;
    // The first of the block's threads that wait for one thing speaks for all.
    unsigned first = rank_of(thread) * MAX_THREADS, before = 0, after = 0;
    for (unsigned other = first; other < first + block_threads; other++)
      if (stops[other] == stops[thread]) before += other < thread, after += other > thread;
    if (before) continue;
    require_no_absentee(thread);
    Text others = after ? printed(", like %u more,", after) : Text{};
    end += sprintf(end, "\n  %s%s %s", thread_name(thread).text, others.text, describe(thread).text);
    count++;
  }
  fail("deadlock:%s", lines);
}
