// The library's entry points. Whatever goes wrong in a launch jumps back here with a message.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>

#include "engine.h"
#include "tensor_map.h"

namespace {
jmp_buf on_failure;
char failure[8192];

struct Mapping { void *start; size_t bytes; Mapping *next; };
Mapping *mappings;

constexpr int FAULTS[] = {SIGSEGV, SIGBUS, SIGFPE};
constexpr int FAULT_COUNT = sizeof FAULTS / sizeof *FAULTS;
struct sigaction outer_handlers[FAULT_COUNT];
stack_t outer_signal_stack;
char signal_stack[1 << 17];  // A thread may fault because its own stack is full.
pthread_t launching_thread;

void restore_handlers() {
  for (int i = 0; i < FAULT_COUNT; i++) sigaction(FAULTS[i], &outer_handlers[i], nullptr);
}

void on_fault(int signal, siginfo_t *info, void *) {
  // Another thread's fault happens again when we return, and then finds its usual handler.
  if (!pthread_equal(pthread_self(), launching_thread)) return restore_handlers();
  if (signal == SIGFPE) fail("%s made an integer division that has no result", current_name().text);
  fail_at_address(info->si_addr);
}

void catch_faults() {
  launching_thread = pthread_self();
  stack_t stack = {};
  stack.ss_sp = signal_stack;
  stack.ss_size = sizeof signal_stack;
  sigaltstack(&stack, &outer_signal_stack);
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // The jump out restores no mask.
  for (int i = 0; i < FAULT_COUNT; i++) sigaction(FAULTS[i], &action, &outer_handlers[i]);
}

void clean_up() {
  restore_handlers();
  sigaltstack(&outer_signal_stack, nullptr);
  while (Mapping *mapping = mappings) {
    mappings = mapping->next;
    munmap(mapping->start, mapping->bytes);
    free(mapping);
  }
}

const tc_kernel *find_kernel(const char *symbol) {
  for (const tc_kernel *kernel = tc_kernels; kernel->symbol; kernel++)
    if (!strcmp(kernel->symbol, symbol)) return kernel;
  return nullptr;
}

// The limits that all CUDA devices share.
void check_shape() {
  auto [x, y, z] = blockDim;
  if (!x || !y || !z || z > 64 || (double)x * y * z > MAX_THREADS)
    fail("no GPU takes a block of (%u, %u, %u) threads", x, y, z);
  auto [columns, rows, layers] = gridDim;
  if (!columns || !rows || !layers || columns > INT32_MAX || rows > 65535 || layers > 65535)
    fail("no GPU takes a grid of (%u, %u, %u) blocks", columns, rows, layers);
  if ((double)columns * rows * layers >= UINT32_MAX) fail("the grid is too large to emulate");
  if (!cluster_blocks || cluster_blocks > MAX_BLOCKS || columns % cluster_blocks)
    fail("no GPU takes a grid of (%u, %u, %u) blocks in clusters of %u", columns, rows, layers, cluster_blocks);
}
}  // namespace

Text printed(const char *format, ...) {
  Text result;
  va_list values;
  va_start(values, format);
  vsnprintf(result.text, sizeof result.text, format, values);
  va_end(values);
  return result;
}

void fail(const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(failure, sizeof failure, format, values);
  va_end(values);
  _longjmp(on_failure, 1);
}

char *reserve(size_t bytes) {
  void *start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  Mapping *mapping = start == MAP_FAILED ? nullptr : (Mapping *)malloc(sizeof(Mapping));
  if (!mapping) fail("the emulator is out of memory");
  *mapping = {start, bytes, mappings};
  mappings = mapping;
  return (char *)start;
}

void make_usable(char *start, size_t bytes) {
  if (mprotect(start, bytes, PROT_READ | PROT_WRITE)) fail("the emulator is out of memory");
}

void *allocate(size_t bytes) {
  char *start = reserve(bytes);
  make_usable(start, bytes);
  return start;
}

// The size of each argument and then a zero, or null if there is no such kernel.
EXPORTED const int *tc_argument_sizes(const char *symbol) {
  const tc_kernel *kernel = find_kernel(symbol);
  return kernel ? kernel->argument_sizes : nullptr;
}

EXPORTED const char *tc_encode_tensor_map(void *map, int type, unsigned rank, void *address,
                                          const uint64_t *dims, const uint64_t *strides, const uint32_t *box,
                                          const uint32_t *element_strides, int interleave, int swizzle,
                                          int l2_promotion, int oob_fill) {
  return encode_tensor_map(map, type, rank, address, dims, strides, box, element_strides, interleave,
                           swizzle, l2_promotion, oob_fill);
}

// Returns null, or what went wrong. Callers take turns, even those of different libraries, since
// signal handlers belong to the whole process.
EXPORTED const char *tc_launch(const char *symbol, const tc_index *grid, const tc_index *block,
                               size_t shared_bytes, void **arguments) {
  failure[0] = 0;
  catch_faults();
  if (!_setjmp(on_failure)) {
    const tc_kernel *kernel = find_kernel(symbol);
    if (!kernel) fail("there is no such kernel");
    gridDim = *grid;
    blockDim = *block;
    cluster_blocks = kernel->cluster;
    check_shape();
    create_shared_memory(shared_bytes);
    const void *status = nullptr;
    if (kernel->status_argument >= 0)
      memcpy(&status, arguments[kernel->status_argument], sizeof status);
    if (tc_checks_races) start_race_check(status);
    run_grid(*kernel, arguments);
  }
  clean_up();
  return failure[0] ? failure : nullptr;
}
