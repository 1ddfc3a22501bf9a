// setmaxnreg, by which warpgroups trade registers through their block's pool. Counts are of one
// thread's registers.
#include "engine.h"

namespace {
constexpr unsigned MULTIPROCESSOR_REGISTERS = 1 << 16, FEWEST_REGISTERS = 24, MOST_REGISTERS = 256;
constexpr unsigned WARPGROUPS = MAX_THREADS / WARPGROUP_SIZE;

struct Registers { unsigned spare, held[WARPGROUPS]; };
Registers registers[MAX_BLOCKS];
}  // namespace

// Under __launch_bounds__(threads, 1), ptxas gives such a kernel as many registers as fit. Those
// that rounding leaves over aren't the block's, so the pool starts empty.
void reset_registers() {
  unsigned fit = MULTIPROCESSOR_REGISTERS / round_up(block_threads, WARPGROUP_SIZE) / 8 * 8;
  for (unsigned rank = 0; rank < cluster_blocks; rank++) {
    registers[rank].spare = 0;
    for (unsigned &held : registers[rank].held) held = fit < MOST_REGISTERS ? fit : MOST_REGISTERS;
  }
}

unsigned spare_registers(unsigned rank) { return registers[rank].spare; }

// Returns false while the pool has too few.
bool try_setmaxnreg(unsigned first_thread) {
  auto [kind, line, increases, count] = stops[first_thread];
  Registers &block = registers[rank_of(first_thread)];
  unsigned &held = block.held[first_thread % MAX_THREADS / WARPGROUP_SIZE];
  if (increases ? count < held : count > held)
    fail("the setmaxnreg on line %d of %s can't %s its %u registers to %u", line, current_name().text,
         increases ? "increase" : "decrease", held, count);
  if (count > held + block.spare) return false;
  block.spare += held - count;
  held = count;
  return true;
}

void tc_set_registers(bool increases, int count, int line) {
  if (count < (int)FEWEST_REGISTERS || count > (int)MOST_REGISTERS || count % 8)
    fail("the setmaxnreg on line %d asks for %d registers, which is no multiple of 8 from %u to %u", line,
         count, FEWEST_REGISTERS, MOST_REGISTERS);
  if (current_thread % MAX_THREADS >= block_threads / WARPGROUP_SIZE * WARPGROUP_SIZE)
    fail("setmaxnreg needs whole groups of four warps");
  stop_at({Stop::SETMAXNREG, line, increases, (unsigned)count});
}
