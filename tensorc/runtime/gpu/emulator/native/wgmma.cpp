// wgmma at its worst: it may read shared memory at any time from its start until the warpgroup
// waits for its group, and the sums change only then. The layouts are those of NVIDIA's PTX ISA, in
// "Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions".
//
// Threads start a product one by one, and meet only at the wait, where it is computed for them all.
#include "engine.h"

namespace {
constexpr unsigned PRODUCTS_IN_FLIGHT = 256, ROWS = 64, MOST_COLUMNS = 256, DEPTH_BYTES = 32;

struct Started {
  tc_product product;
  unsigned group;
  uint64_t checked_clock;  // Threads that know the same need only one check of the operands.
  void *sums[WARPGROUP_SIZE];
};
struct Warpgroup { Started *ring; unsigned started, finished; };
struct Issuer { unsigned started, open_group; int fence_line; };  // The line is 0 while a fence is due.
Warpgroup warpgroups[MAX_CLUSTER_THREADS / WARPGROUP_SIZE];
Issuer issuers[MAX_CLUSTER_THREADS];

// The chunks of A's rows or of B's columns, which are its lines. Each line has two in turn, or if
// the operand is transposed, each eight lines have one for each of the sixteen steps of the depth.
struct Chunks { unsigned count, swizzle_bytes, offsets[2 * MOST_COLUMNS]; };

void locate(tc_operand operand, unsigned lines, Chunks &chunks) {
  auto field = [&](int bit) { return (unsigned)(operand.descriptor >> bit & 0x3fff) << 4; };
  unsigned start = field(0), leading = field(16), stride = field(32), mode = operand.descriptor >> 62;
  if (operand.descriptor >> 49 & 7) fail("wgmma's base offset isn't emulated");
  unsigned swizzle = mode ? 256 >> mode : 0, row_bytes = mode ? swizzle : CHUNK_BYTES;
  // The steps to the next eight rows, and to the next panel of rows.
  bool swaps = operand.transposed && !mode;
  unsigned down = swaps ? leading : stride, across = swaps ? stride : leading;
  chunks.count = 2 * lines;
  chunks.swizzle_bytes = swizzle;
  for (unsigned at = 0; at < chunks.count; at++) {
    unsigned row = operand.transposed ? at % 16 : at / 2;
    unsigned byte = (operand.transposed ? at / 16 : at % 2) * CHUNK_BYTES;
    unsigned panel = byte >> __builtin_ctz(row_bytes), within = byte & (row_bytes - 1);
    chunks.offsets[at] = swizzled(start + row / 8 * down + row % 8 * row_bytes + panel * across + within, swizzle);
  }
}

void check_operand(tc_operand operand, unsigned lines, unsigned number, int line) {
  Chunks chunks;
  locate(operand, lines, chunks);
  start_product_reads(chunks.offsets, chunks.count, chunks.swizzle_bytes, number, line);
}

// Calls `put(line, depth, value)` for each element of an operand.
template <class Element, class Sum, Sum widen(Element), class Put>
void decode(tc_operand operand, unsigned lines, Put put) {
  constexpr unsigned E = CHUNK_BYTES / sizeof(Element);
  Chunks chunks;
  locate(operand, lines, chunks);
  for (unsigned at = 0; at < chunks.count; at++) {
    auto *elements = (const Element *)(tc_shared_start + chunks.offsets[at]);
    Sum values[E];
    for (unsigned e = 0; e < E; e++) values[e] = widen(elements[e]);
    if (operand.transposed)
      for (unsigned e = 0; e < E; e++) put(at / 16 * E + e, at % 16, values[e]);
    else
      for (unsigned e = 0; e < E; e++) put(at / 2, at % 2 * E + e, values[e]);
  }
}

// Warp w has the rows from 16w. Its lane 4g + t holds, for each 8 columns, columns 2t and 2t + 1 of
// the rows g and g + 8. Both operands are spread out in that order, so that the sums stay in place.
template <class Element, class Sum, Sum widen(Element)> void add_product(const Started &started) {
  constexpr unsigned K = DEPTH_BYTES / sizeof(Element);
  typedef Sum Eight __attribute__((vector_size(32), aligned(4)));
  alignas(32) static Sum a[ROWS / 2][K][8], b[4][K][MOST_COLUMNS / 2];
  const tc_product &product = started.product;
  decode<Element, Sum, widen>(product.a, ROWS, [](unsigned row, unsigned k, Sum value) {
    Sum *place = &a[row / 16 * 8 + row % 8][k][row / 8 % 2 * 2];
    place[0] = place[1] = place[4] = place[5] = value;
  });
  decode<Element, Sum, widen>(product.b, product.columns, [](unsigned column, unsigned k, Sum value) {
    Sum *place = &b[column / 2 % 4][k][column / 8 * 4 + column % 2];
    place[0] = place[2] = value;
  });
  unsigned count = product.columns / 2;
  for (unsigned t = 0; t < 4; t++)
    for (unsigned rows = 0; rows < ROWS / 2; rows++) {
      Sum *sums = (Sum *)started.sums[4 * rows + t];
      unsigned at = 0;
      for (; at + 32 <= count; at += 32) {
        Eight *four = (Eight *)(sums + at), w = four[0], x = four[1], y = four[2], z = four[3];
        for (unsigned k = 0; k < K; k++) {
          Eight left = *(Eight *)a[rows][k], *right = (Eight *)&b[t][k][at];
          w += left * right[0], x += left * right[1], y += left * right[2], z += left * right[3];
        }
        four[0] = w, four[1] = x, four[2] = y, four[3] = z;
      }
      for (unsigned k = 0; k < K; k++)
        for (size_t rest = at; rest < count; rest += 4)
          for (size_t i = 0; i < 4; i++) sums[rest + i] += a[rows][k][i] * b[t][k][rest + i];
    }
}

void finish_product(const Started &started) {
  tc_warp_operation kind = started.product.kind;
  if (kind == TC_MMA_INT8) return add_product<int8_t, uint32_t, int8_to_int>(started);
  if (kind == TC_MMA_FLOAT16) return add_product<uint16_t, float, tc_half_to_float>(started);
  add_product<uint16_t, float, bfloat16_to_float>(started);
}

bool operator==(tc_operand a, tc_operand b) { return a.descriptor == b.descriptor && a.transposed == b.transposed; }

[[noreturn]] void report_different_products(unsigned thread) {
  fail("not all threads of a warpgroup issue the same wgmma: %s differs from another", thread_name(thread).text);
}

void require_whole_warpgroup() {
  if (current_thread % MAX_THREADS >= block_threads / WARPGROUP_SIZE * WARPGROUP_SIZE)
    fail("wgmma needs whole groups of four warps");
}

void require_shape(const tc_product &product) {
  bool is_transposed = product.a.transposed || product.b.transposed;
  if (!product.columns || product.columns % 8 || product.columns > MOST_COLUMNS ||
      (product.kind == TC_MMA_INT8 && is_transposed))
    fail("no wgmma has %u columns with this type and these transposes", product.columns);
}
}  // namespace

void create_product_queues() { memset(warpgroups, 0, sizeof warpgroups); }

void reset_products() {
  memset(issuers, 0, thread_numbers * sizeof(Issuer));
  for (unsigned first = 0; first < thread_numbers; first += WARPGROUP_SIZE)
    warpgroups[first / WARPGROUP_SIZE] = {warpgroups[first / WARPGROUP_SIZE].ring};
}

void finish_products(unsigned first_thread, unsigned pending_groups) {
  Warpgroup &warpgroup = warpgroups[first_thread / WARPGROUP_SIZE];
  unsigned open_group = issuers[first_thread].open_group, end = first_thread + WARPGROUP_SIZE;
  for (unsigned thread = first_thread; thread < end; thread++)
    if (issuers[thread].started != warpgroup.started || issuers[thread].open_group != open_group)
      report_different_products(thread);
  if (warpgroup.finished == warpgroup.started) return;
  for (; warpgroup.finished < warpgroup.started; warpgroup.finished++) {
    const Started &oldest = warpgroup.ring[warpgroup.finished % PRODUCTS_IN_FLIGHT];
    if (oldest.group + pending_groups >= open_group) break;
    finish_product(oldest);
  }
  // A warp knows only of its own part, since on a GPU the four don't wait for each other.
  for (unsigned warp = first_thread; warp < end; warp += WARP_SIZE)
    reach(warp, product_done(warp, warpgroup.finished));
  // With nothing in flight, threads may use the sums, and a fence must follow any such use.
  if (warpgroup.finished == warpgroup.started)
    for (unsigned thread = first_thread; thread < end; thread++) issuers[thread].fence_line = 0;
}

void require_products_done() {
  for (unsigned thread = 0; thread < thread_numbers; thread++)
    if (issuers[thread].started > warpgroups[thread / WARPGROUP_SIZE].finished)
      fail("%s never waits for its wgmma", thread_name(thread).text);
}

// For an ordinary access by the current thread to its own memory.
void check_against_sums(const void *address) {
  const Warpgroup &warpgroup = warpgroups[current_thread / WARPGROUP_SIZE];
  for (unsigned at = warpgroup.finished; at < issuers[current_thread].started; at++) {
    const Started &started = warpgroup.ring[at % PRODUCTS_IN_FLIGHT];
    size_t offset = (uintptr_t)address - (uintptr_t)started.sums[current_thread % WARPGROUP_SIZE];
    if (offset < started.product.columns / 2 * sizeof(float))
      fail("race in registers: %s uses the sums of a wgmma that it hasn't waited for", current_name().text);
  }
}

void tc_wgmma_begin(int line) { issuers[current_thread].fence_line = line; }

void tc_start_product(tc_product product) {
  Warpgroup &warpgroup = warpgroups[current_thread / WARPGROUP_SIZE];
  Issuer &issuer = issuers[current_thread];
  require_whole_warpgroup();
  if (!issuer.fence_line) fail("%s starts a wgmma with no wgmma.fence before it", current_name().text);
  if (!warpgroup.ring) warpgroup.ring = (Started *)allocate(PRODUCTS_IN_FLIGHT * sizeof(Started));
  Started &started = warpgroup.ring[issuer.started++ % PRODUCTS_IN_FLIGHT];
  if (issuer.started > warpgroup.started) {
    if (warpgroup.started++ - warpgroup.finished == PRODUCTS_IN_FLIGHT)
      fail("the emulator keeps at most %u wgmma in flight", PRODUCTS_IN_FLIGHT);
    require_shape(product);
    started = {product, issuer.open_group};
  }
  const tc_product &first = started.product;
  if (product.kind != first.kind || product.columns != first.columns || !(product.a == first.a) ||
      !(product.b == first.b) || issuer.open_group != started.group)
    report_different_products(current_thread);
  started.sums[current_thread % WARPGROUP_SIZE] = product.sums;
  if (started.checked_clock == serial_of(clock_of(current_thread))) return;
  started.checked_clock = serial_of(clock_of(current_thread));
  check_operand(product.a, ROWS, issuer.started, issuer.fence_line);
  check_operand(product.b, product.columns, issuer.started, issuer.fence_line);
}

void tc_wgmma_commit() { issuers[current_thread].open_group++; }

void tc_wait_for_products(int pending_groups, int line) {
  require_whole_warpgroup();
  stop_at({Stop::WGMMA_WAIT, line, 0, (unsigned)pending_groups});
}
