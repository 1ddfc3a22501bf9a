// What a kernel's object file and the engine know of each other. Kernels see all of these names,
// hence the prefix.
struct tc_index { unsigned x, y, z; };

struct tc_kernel {
  const char *symbol;  // null in the entry that ends the table
  void (*run)(void **arguments);
  const int *argument_sizes;  // ends with a zero
  int status_argument;        // or -1
  unsigned cluster;           // its blocks
};

enum tc_warp_operation {
  TC_SHUFFLE,
  TC_LDMATRIX,
  TC_LDMATRIX_TRANS,
  TC_MMA_FLOAT16,
  TC_MMA_BFLOAT16,
  TC_MMA_INT8,
};

struct tc_shuffle_source { unsigned long long bits; unsigned mask; int lane, width; };

// One wgmma, for the thread that holds these sums.
struct tc_operand { unsigned long long descriptor; bool transposed; };
struct tc_product { tc_warp_operation kind; unsigned columns; void *sums; tc_operand a, b; };

// Where a box starts in its tensor, innermost first.
struct tc_corner { int rank, at[5]; };

extern "C" {
extern const tc_kernel tc_kernels[];
extern const bool tc_checks_races;
extern const bool tc_has_partial_barriers;  // any that only some of a cluster's threads meet at

void tc_barrier(int line);
// Returns when the whole warp has arrived, and the operation has written each lane's result.
void tc_warp_step(tc_warp_operation operation, int line, void *result, const void *a, const void *b);
void tc_start_copy(void *shared, const void *global, int bytes);
void tc_commit_copies();
void tc_wait_for_copies(int pending_groups);
void tc_start_product(tc_product product);
void tc_wait_for_products(int pending_groups, int line);
void tc_start_tma_load(int line, void *shared, const void *map, void *mbarrier, tc_corner corner);
void tc_start_tma_multicast(int line, void *shared, const void *map, void *mbarrier, unsigned blocks,
                            tc_corner corner);
void tc_start_tma_store(int line, const void *shared, const void *map, tc_corner corner);
void tc_wait_for_tma_stores(int pending_groups);
void tc_set_registers(bool increases, int count, int line);

// The engine has these twins of wgmma.h's and tma.h's functions itself.
#define TC_LINE int line = __builtin_LINE()
void tc_fence_proxy_async();
void tc_wgmma_begin(TC_LINE);
void tc_wgmma_commit();
void tc_mbarrier_init(unsigned long long *mbarrier, unsigned arrivals, TC_LINE);
void tc_mbarrier_init_fence();
void tc_mbarrier_arrive(unsigned long long *mbarrier, TC_LINE);
void tc_mbarrier_arrive_expect(unsigned long long *mbarrier, unsigned bytes, TC_LINE);
void tc_mbarrier_arrive_at(unsigned long long *mbarrier, unsigned block, TC_LINE);
void tc_mbarrier_wait(unsigned long long *mbarrier, unsigned parity, TC_LINE);
void tc_tma_store_commit();
void tc_named_barrier(int number, int threads, TC_LINE);
void tc_cluster_barrier(TC_LINE);
}

template <class To, class From> static inline To tc_bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "the sizes differ");
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

static inline float tc_half_to_float(unsigned short bits) {
  unsigned sign = (bits & 0x8000u) << 16, rest = bits & 0x7fffu;
  unsigned normal = (rest << 13) + ((rest >= 0x7c00 ? 255u - 31 : 127u - 15) << 23);
  unsigned subnormal = tc_bit_cast<unsigned>((int)rest * 0x1p-24f);
  return tc_bit_cast<float>(sign | (rest < 0x400 ? subnormal : normal));
}
