// What the parts of the engine share. One launch runs at a time, on the thread that asked for it.
//
// The blocks of a cluster run together, and without clusters each block is one. A thread's number
// is its place in its block, plus MAX_THREADS times its block's rank in the cluster.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "interface.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define PRINTS __attribute__((format(printf, 1, 2)))

constexpr unsigned WARP_SIZE = 32, WARPGROUP_SIZE = 128, MAX_THREADS = 1024;
constexpr unsigned MAX_BLOCKS = 8, MAX_CLUSTER_THREADS = MAX_BLOCKS * MAX_THREADS, MAX_MBARRIERS = 256;
constexpr int GARBAGE = 0xff;  // Bytes of this are a NaN in every floating-point type.

extern "C" {
extern tc_index threadIdx, blockIdx, blockDim, gridDim;
extern unsigned char *tc_shared_start;
}

inline float bfloat16_to_float(uint16_t bits) { return tc_bit_cast<float>((uint32_t)bits << 16); }
inline uint32_t int8_to_int(int8_t value) { return value; }  // unsigned, as tensor cores' sums wrap
inline size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }
inline unsigned rank_of(unsigned thread) { return thread / MAX_THREADS; }

// A swizzle XORs the number of a 16-byte chunk in its row with the address's bits from 7 up.
constexpr unsigned CHUNK_BYTES = 16;
inline unsigned swizzled(unsigned offset, unsigned swizzle_bytes) {
  return swizzle_bytes ? offset ^ (offset >> 3 & (swizzle_bytes - CHUNK_BYTES)) : offset;
}

// launch.cpp
struct Text { char text[256]; };
Text printed(const char *format, ...) PRINTS;
[[noreturn]] void fail(const char *format, ...) PRINTS;
void *allocate(size_t bytes);  // zeroed, and freed when the launch ends
char *reserve(size_t bytes);   // the same, but not to be touched before `make_usable`
void make_usable(char *start, size_t bytes);

// scheduler.cpp
struct Stop {  // Where a thread has stopped.
  enum Kind { READY, END, BARRIER, CLUSTER_BARRIER, MBARRIER, WARP_OPERATION, WGMMA_WAIT, SETMAXNREG } kind;
  int line;
  // A barrier and its threads (0 for all), an mbarrier and the phases that must end, a warp
  // operation, wgmma's pending groups, or whether to take more registers and how many.
  unsigned which, count;
  bool operator==(const Stop &other) const { return !memcmp(this, &other, sizeof other); }
};
extern Stop stops[];
extern unsigned current_thread, current_cluster, block_threads, cluster_blocks, thread_numbers;
Text block_name(unsigned rank, unsigned cluster = current_cluster);
Text thread_name(unsigned thread, unsigned cluster = current_cluster);
Text current_name();
void become(unsigned thread);
void stop_at(Stop stop);
unsigned group_end(unsigned first, unsigned size);  // of a warp or a warpgroup, which may be cut short
void run_grid(const tc_kernel &kernel, void **arguments);

// deadlocks.cpp
void require_same_stop(unsigned first, unsigned second);
[[noreturn]] void report_deadlock();

// fibers.cpp
void create_fibers(unsigned count, void (*body)());
void resume_fiber(unsigned fiber);
void suspend_fiber();
bool is_on_a_stack(const void *address);

// clocks.cpp
struct Event { unsigned agent, time; };  // Every thread knows of time 0.
struct Clock;
void create_clocks();
void reset_clocks();
Event present();  // of the current thread
Event next_meeting(unsigned thread);
Event product_done(unsigned thread, unsigned products);
Event phases_done(unsigned mbarrier, unsigned phases);
Event proxy_fence_after(Event write);
void reach(unsigned thread, Event of_its_warp);
bool knows(unsigned thread, Event event);
bool has(const Clock *clock, Event event);
const Clock *clock_of(unsigned thread);  // without its own and its warp's latest events
uint64_t serial_of(const Clock *clock);
void add(Clock *&clock, Event event);
void release(unsigned thread, Clock *&clock);
void acquire(unsigned thread, Clock *clock);
void drop(Clock *&clock);
void fence_known_writes();

// barriers.cpp
void reset_barriers();
void arrive_at_barrier(unsigned first_lane);
bool pass_cluster_barrier();

// mbarriers.cpp
void create_mbarriers();
void reset_mbarriers();
unsigned phases_ended(unsigned mbarrier);
Text mbarrier_name(unsigned mbarrier);
Text describe_phase(unsigned mbarrier);
Event send_bytes(const void *mbarrier, unsigned rank, unsigned offset, unsigned bytes, int line);
void fence_mbarriers_for_tma();
void require_mbarriers_done();

// memory.cpp
enum Access { READ, WRITE, COPY_START, COPY_END };
extern size_t shared_size;
void create_shared_memory(size_t bytes);
unsigned char *shared_memory(unsigned rank);
void scramble_shared_memory();
void check_shared_margins();
bool is_near_shared(const void *address);
void require_aligned(const void *address, size_t alignment, const char *what);
void require_shared(const void *address, size_t bytes, const char *what);
[[noreturn]] void fail_at_address(const void *address);

// async_copies.cpp
void create_copy_queues();
void drop_copies();

// async_proxy.cpp
void create_async_proxy();
void reset_async_proxy();
void publish_fenced_writes(unsigned rank);
unsigned char *start_load(unsigned rank, unsigned offset, unsigned bytes, unsigned swizzle_bytes, Event end,
                          int line);
void finish_load(unsigned offset, unsigned bytes);
void start_store(unsigned offset, unsigned bytes, int line);
void finish_store(unsigned offset, unsigned bytes);
void start_product_reads(const unsigned *offsets, unsigned count, unsigned swizzle_bytes, unsigned product,
                         int line);
void check_against_async_proxy(unsigned offset, unsigned bytes, bool writes);

// tma.cpp
void create_store_queue();
void require_stores_done();

// wgmma.cpp
void create_product_queues();
void reset_products();
void finish_products(unsigned first_thread, unsigned pending_groups);
void require_products_done();
void check_against_sums(const void *address);

// registers.cpp
void reset_registers();
bool try_setmaxnreg(unsigned first_thread);
unsigned spare_registers(unsigned rank);

// races.cpp
void start_race_check(const void *status);
void record_access(const void *address, size_t bytes, Access access);
void record_load_source(const void *address, size_t bytes, Event end);
void check_load_destination(unsigned rank, unsigned offset, unsigned bytes, int line);
void check_async_read(unsigned offset, bool by_wgmma, int line);

// warp.cpp
struct Operands { void *result; const void *a, *b; };
const char *operation_name(tc_warp_operation operation);
void run_warp_operation(tc_warp_operation operation, const Operands *lanes, unsigned first_thread,
                        unsigned lane_count);
