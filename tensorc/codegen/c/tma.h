// What a TMA pipeline uses, from sm_90. The emulator has a twin of each function.
#ifndef TENSORC_EMULATED
struct __align__(64) tc_tensor_map { unsigned long long opaque[16]; };

// The current phase of an mbarrier ends when `arrivals` threads and all the expected bytes have come.
TC_PTX void tc_mbarrier_init(unsigned long long *mbarrier, unsigned arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(tc_shared_address(mbarrier)), "r"(arrivals) : "memory");
}

// With a barrier after it, this shows the thread's new mbarriers to the cluster.
TC_PTX void tc_mbarrier_init_fence() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

TC_PTX void tc_mbarrier_arrive(unsigned long long *mbarrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(tc_shared_address(mbarrier)) : "memory");
}

TC_PTX void tc_mbarrier_arrive_expect(unsigned long long *mbarrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(tc_shared_address(mbarrier)), "r"(bytes) : "memory");
}

// Arrives at the mbarrier that has this address in another block of the cluster, or in this one.
TC_PTX void tc_mbarrier_arrive_at(unsigned long long *mbarrier, unsigned block) {
  unsigned there;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(tc_shared_address(mbarrier)), "r"(block));
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(there) : "memory");
}

// Waits until the phase of this parity has ended. A new mbarrier counts as having ended an odd one.
TC_PTX void tc_mbarrier_wait(unsigned long long *mbarrier, unsigned parity) {
  asm volatile(
      "{\n.reg .pred ended;\nagain:\n"
      "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again;\n}" ::"r"(tc_shared_address(mbarrier)), "r"(parity) : "memory");
}

// Each copies the box whose corner has these coordinates, innermost first. A load gives zeros
// outside the tensor, and a store skips what is outside. `blocks` has a bit for each receiver.
#define TC_LIST(...) __VA_ARGS__
#define TC_TMA(rank, places, params, inputs)                                                        \
  TC_PTX void tc_tma_load(void *shared, const tc_tensor_map *map, unsigned long long *mbarrier,     \
                          TC_LIST params) {                                                         \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" \
                 " [%0], [%1, {" places "}], [%2];" ::"r"(tc_shared_address(shared)), "l"(map),     \
                 "r"(tc_shared_address(mbarrier)), "n"(0), TC_LIST inputs : "memory");              \
  }                                                                                                 \
  TC_PTX void tc_tma_multicast(void *shared, const tc_tensor_map *map, unsigned long long *mbarrier, \
                               unsigned short blocks, TC_LIST params) {                             \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" \
                 ".multicast::cluster [%0], [%1, {" places "}], [%2], %3;"                          \
                 ::"r"(tc_shared_address(shared)), "l"(map), "r"(tc_shared_address(mbarrier)),      \
                 "h"(blocks), TC_LIST inputs : "memory");                                           \
  }                                                                                                 \
  TC_PTX void tc_tma_store(const void *shared, const tc_tensor_map *map, TC_LIST params) {          \
    asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group"                      \
                 " [%1, {" places "}], [%0];" ::"r"(tc_shared_address(shared)), "l"(map), "n"(0),   \
                 "n"(0), TC_LIST inputs : "memory");                                                \
  }
TC_TMA("2d", "%4, %5", (int a, int b), ("r"(a), "r"(b)))
TC_TMA("3d", "%4, %5, %6", (int a, int b, int c), ("r"(a), "r"(b), "r"(c)))

// One thread fetches a map while the block starts, so that the first copy needn't wait for it.
TC_PTX void tc_prefetch_tensor_map(const tc_tensor_map *map) {
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

TC_PTX void tc_tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until at most this many of the thread's latest groups are still reading shared memory.
template <int PENDING> TC_PTX void tc_tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// A barrier for some of a block's warps. Number 0 is that of __syncthreads.
TC_PTX void tc_named_barrier(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

TC_PTX void tc_cluster_barrier() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

// A warpgroup gives registers back to the block, or waits to take some from it.
template <int COUNT> TC_PTX void tc_decrease_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> TC_PTX void tc_increase_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// These arrive only if `when`. After a branch, ptxas may move uses of an accumulator above the wait
// for it, and then serializes every wgmma (C7514).
TC_PTX void tc_mbarrier_arrive_if(bool when, unsigned long long *mbarrier) {
  asm volatile(
      "{\n.reg .pred when;\nsetp.ne.b32 when, %0, 0;\n"
      "@when mbarrier.arrive.shared::cta.b64 _, [%1];\n}" ::"r"((int)when), "r"(tc_shared_address(mbarrier)) : "memory");
}

TC_PTX void tc_mbarrier_arrive_at_if(bool when, unsigned long long *mbarrier, unsigned block) {
  asm volatile(
      "{\n.reg .pred when;\n.reg .b32 there;\nsetp.ne.b32 when, %0, 0;\n"
      "@when mapa.shared::cluster.u32 there, %1, %2;\n"
      "@when mbarrier.arrive.shared::cluster.b64 _, [there];\n}" ::"r"((int)when), "r"(tc_shared_address(mbarrier)), "r"(block) : "memory");
}
#else
#define tc_prefetch_tensor_map(map)
#define tc_mbarrier_arrive_if(when, ...) ((when) ? tc_mbarrier_arrive(__VA_ARGS__) : (void)0)
#define tc_mbarrier_arrive_at_if(when, ...) ((when) ? tc_mbarrier_arrive_at(__VA_ARGS__) : (void)0)
#endif
