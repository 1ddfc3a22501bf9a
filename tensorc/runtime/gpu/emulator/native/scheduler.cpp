// Runs clusters one after another, and in a cluster each warp in turn until it has to wait.
#include "engine.h"

tc_index threadIdx, blockIdx, blockDim, gridDim;
unsigned current_thread, current_cluster, block_threads, cluster_blocks, thread_numbers;
Stop stops[MAX_CLUSTER_THREADS];

namespace {
const tc_kernel *running_kernel;
void **kernel_arguments;
tc_index thread_indices[MAX_THREADS], block_indices[MAX_BLOCKS];
Operands operands[MAX_CLUSTER_THREADS];

tc_index unflatten(unsigned flat, tc_index extent) {
  return {flat % extent.x, flat / extent.x % extent.y, flat / extent.x / extent.y};
}

void run_thread_of_each_cluster() {
  for (;;) {
    running_kernel->run(kernel_arguments);
    stop_at({Stop::END});
  }
}

bool can_run(Stop stop) {
  return stop.kind == Stop::READY || (stop.kind == Stop::MBARRIER && phases_ended(stop.which) >= stop.count);
}

// Lanes may diverge, and wait on their own at an mbarrier or the cluster's barrier. Every other stop
// takes the whole warp. Returns whether any lane ran.
bool run_warp(unsigned first) {
  unsigned end = group_end(first, WARP_SIZE);
  for (bool ran_before = false;; ran_before = true) {
    bool ran = false, is_apart = false;
    for (unsigned thread = first; thread < end; thread++) {
      if (can_run(stops[thread])) {
        become(thread);
        resume_fiber(thread);
        ran = true;
      }
      is_apart |= stops[thread].kind == Stop::MBARRIER || stops[thread].kind == Stop::CLUSTER_BARRIER;
    }
    if (!ran || is_apart) return ran || ran_before;
    for (unsigned thread = first + 1; thread < end; thread++) require_same_stop(first, thread);
    reach(first, next_meeting(first));
    if (stops[first].kind == Stop::BARRIER) arrive_at_barrier(first);
    if (stops[first].kind != Stop::WARP_OPERATION) return true;
    auto operation = (tc_warp_operation)stops[first].which;
    run_warp_operation(operation, operands + first, first, end - first);
    for (unsigned thread = first; thread < end; thread++) stops[thread] = {};
  }
}

// Runs the instruction that all four warps have reached, if there is one and it can end.
bool run_warpgroup_operation(unsigned first) {
  Stop stop = stops[first];
  unsigned end = first + WARPGROUP_SIZE;
  if (stop.kind != Stop::WGMMA_WAIT && stop.kind != Stop::SETMAXNREG) return false;
  for (unsigned thread = first; thread < end; thread++)
    if (!(stops[thread] == stop)) return false;
  become(first);
  if (stop.kind == Stop::WGMMA_WAIT) finish_products(first, stop.count);
  else if (!try_setmaxnreg(first)) return false;
  for (unsigned thread = first; thread < end; thread++) stops[thread] = {};
  return true;
}

bool run_block(unsigned rank) {
  bool ran = false;
  unsigned end = rank * MAX_THREADS + block_threads;
  for (unsigned group = rank * MAX_THREADS; group < end; group += WARPGROUP_SIZE) {
    for (unsigned warp = group; warp < group_end(group, WARPGROUP_SIZE); warp += WARP_SIZE) ran |= run_warp(warp);
    ran |= run_warpgroup_operation(group);
  }
  return ran;
}

void start_cluster() {
  for (unsigned rank = 0; rank < cluster_blocks; rank++) {
    block_indices[rank] = unflatten(current_cluster * cluster_blocks + rank, gridDim);
    memset(stops + rank * MAX_THREADS, 0, block_threads * sizeof(Stop));
  }
  scramble_shared_memory();
  drop_copies();
  reset_clocks();
  reset_barriers();
  reset_mbarriers();
  reset_async_proxy();
  reset_products();
  reset_registers();
}

void run_cluster() {
  start_cluster();
  for (bool ran = true; ran || pass_cluster_barrier();) {
    ran = false;
    for (unsigned rank = 0; rank < cluster_blocks; rank++) ran |= run_block(rank);
  }
  for (unsigned thread = 0; thread < thread_numbers; thread++)
    if (stops[thread].kind != Stop::END) report_deadlock();
  require_products_done();
  require_stores_done();
  require_mbarriers_done();
  check_shared_margins();
}
}  // namespace

Text block_name(unsigned rank, unsigned cluster) {
  auto [x, y, z] = unflatten(cluster * cluster_blocks + rank, gridDim);
  return printed("block (%u, %u, %u)", x, y, z);
}

Text thread_name(unsigned thread, unsigned cluster) {
  auto [x, y, z] = thread_indices[thread % MAX_THREADS];
  return printed("thread (%u, %u, %u) of %s", x, y, z, block_name(rank_of(thread), cluster).text);
}

Text current_name() { return thread_name(current_thread); }

void become(unsigned thread) {
  current_thread = thread;
  threadIdx = thread_indices[thread % MAX_THREADS];
  blockIdx = block_indices[rank_of(thread)];
  tc_shared_start = shared_memory(rank_of(thread));
}

void stop_at(Stop stop) {
  stops[current_thread] = stop;
  suspend_fiber();
}

unsigned group_end(unsigned first, unsigned size) {
  unsigned rest = block_threads - first % MAX_THREADS;
  return first + (size < rest ? size : rest);
}

void run_grid(const tc_kernel &kernel, void **arguments) {
  running_kernel = &kernel;
  kernel_arguments = arguments;
  block_threads = blockDim.x * blockDim.y * blockDim.z;
  thread_numbers = (cluster_blocks - 1) * MAX_THREADS + block_threads;
  for (unsigned thread = 0; thread < block_threads; thread++)
    thread_indices[thread] = unflatten(thread, blockDim);
  // The numbers between two blocks' threads count as threads that have returned.
  for (unsigned thread = 0; thread < cluster_blocks * MAX_THREADS; thread++) stops[thread] = {Stop::END};
  create_fibers(thread_numbers, run_thread_of_each_cluster);
  create_clocks();
  create_copy_queues();
  create_mbarriers();
  create_async_proxy();
  create_store_queue();
  create_product_queues();
  unsigned clusters = gridDim.x * gridDim.y * gridDim.z / cluster_blocks;
  for (current_cluster = 0; current_cluster < clusters; current_cluster++) run_cluster();
}

void tc_warp_step(tc_warp_operation operation, int line, void *result, const void *a, const void *b) {
  operands[current_thread] = {result, a, b};
  stop_at({Stop::WARP_OPERATION, line, operation});
}
