// A stack for each GPU thread. A context only starts a fiber: later switches use _setjmp, which,
// unlike swapcontext, makes no system call.
#include <setjmp.h>
#include <ucontext.h>

#include "engine.h"

namespace {
// CUDA gives a thread at most 512 KB of local memory.
constexpr size_t STACK_BYTES = 768 << 10, STACK_STRIDE = 1 << 20;

struct Fiber { jmp_buf state; bool started; };
Fiber *fibers, *running;
jmp_buf resumer;
void (*fiber_body)();
char *stacks;
size_t stacks_bytes;

char *stack_of(unsigned fiber) { return stacks + (fiber + 1) * STACK_STRIDE - STACK_BYTES; }

__attribute__((noinline)) void start_fiber(unsigned fiber) {
  make_usable(stack_of(fiber), STACK_BYTES);
  ucontext_t context;
  getcontext(&context);
  context.uc_link = nullptr;
  context.uc_stack.ss_sp = stack_of(fiber);
  // Stacks whose tops were a power of two apart would compete for the same few cache lines.
  context.uc_stack.ss_size = STACK_BYTES - fiber % 128 * 448;
  makecontext(&context, fiber_body, 0);
  running->started = true;
  setcontext(&context);
}
}  // namespace

// `body` must never return.
void create_fibers(unsigned count, void (*body)()) {
  fiber_body = body;
  fibers = (Fiber *)allocate(count * sizeof(Fiber));
  stacks_bytes = count * STACK_STRIDE;
  stacks = reserve(stacks_bytes);
}

void resume_fiber(unsigned fiber) {
  running = &fibers[fiber];
  if (_setjmp(resumer)) return;
  if (running->started) _longjmp(running->state, 1);
  start_fiber(fiber);
}

void suspend_fiber() {
  if (!_setjmp(running->state)) _longjmp(resumer, 1);
}

bool is_on_a_stack(const void *address) {
  return (uintptr_t)address - (uintptr_t)stacks < stacks_bytes;
}
