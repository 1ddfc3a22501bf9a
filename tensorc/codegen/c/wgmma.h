// What `wgmma` needs round it, on sm_90a. The emulator has a twin of each but the first.

// Describes a tile in panels of 128-byte rows, whose 16-byte chunks are XORed with the row's number.
// From the low bits up, in units of 16 bytes: its address, and the steps to the next panel and to
// the next eight rows. Bit 62 chooses that swizzle.
static __device__ __forceinline__ unsigned long long tc_wgmma_tile(const void *corner, int panel_bytes) {
  unsigned low = (tc_shared_address(corner) & 0x3ffff) >> 4 | (panel_bytes & 0x3ffff) >> 4 << 16;
  return low | 1024ull >> 4 << 32 | 1ull << 62;
}

#ifndef TENSORC_EMULATED
// wgmma and TMA see this thread's writes to shared memory only after this, and a barrier.
TC_PTX void tc_fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
TC_PTX void tc_wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TC_PTX void tc_wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING> TC_PTX void tc_wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler believes that a product is done when it starts. These make it use the sums later.
TC_PTX void tc_wgmma_hold(float &sum) { asm volatile("" : "+f"(sum)::"memory"); }
TC_PTX void tc_wgmma_hold(int &sum) { asm volatile("" : "+r"(sum)::"memory"); }

template <int COUNT, class T> TC_PTX void tc_wgmma_settle(T *sums) {
  tc_wgmma_wait<0>();
#pragma unroll
  for (int at = 0; at < COUNT; ++at) tc_wgmma_hold(sums[at]);
}
#endif
