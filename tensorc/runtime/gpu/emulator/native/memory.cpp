// Shared memory and bad addresses. Shared memory ends within 15 bytes of a page that can't be
// touched, so that checking its bounds costs nothing. Only a race check sees reads of the margins
// between it and those pages; writes to them are found when the block ends.
#include <unistd.h>

#include "engine.h"

unsigned char *tc_shared_start;
size_t shared_size;

namespace {
constexpr size_t GUARD_BYTES = 256 << 20;
size_t usable_bytes;
unsigned char *usable_starts[MAX_BLOCKS];

ptrdiff_t shared_offset(const void *address) {
  return (intptr_t)address - (intptr_t)tc_shared_start;
}

void check_margin(unsigned rank, const unsigned char *start, const unsigned char *end) {
  for (const unsigned char *byte = start; byte < end; byte++)
    if (*byte != GARBAGE)
      fail("%s wrote byte %td of shared memory, outside the launch's %zu bytes", block_name(rank).text,
           byte - shared_memory(rank), shared_size);
}
}  // namespace

void create_shared_memory(size_t bytes) {
  if (bytes > GUARD_BYTES) fail("no GPU has %zu bytes of shared memory", bytes);
  shared_size = bytes;
  usable_bytes = round_up(bytes, sysconf(_SC_PAGESIZE));
  for (unsigned rank = 0; rank < cluster_blocks; rank++) {
    usable_starts[rank] = (unsigned char *)reserve(usable_bytes + 2 * GUARD_BYTES) + GUARD_BYTES;
    make_usable((char *)usable_starts[rank], usable_bytes);
  }
}

unsigned char *shared_memory(unsigned rank) {
  return usable_starts[rank] + usable_bytes - round_up(shared_size, 16);
}

void scramble_shared_memory() {
  for (unsigned rank = 0; rank < cluster_blocks; rank++) memset(usable_starts[rank], GARBAGE, usable_bytes);
}

void check_shared_margins() {
  for (unsigned rank = 0; rank < cluster_blocks; rank++) {
    check_margin(rank, usable_starts[rank], shared_memory(rank));
    check_margin(rank, shared_memory(rank) + shared_size, usable_starts[rank] + usable_bytes);
  }
}

bool is_near_shared(const void *address) {
  uintptr_t start = (uintptr_t)usable_starts[rank_of(current_thread)] - GUARD_BYTES;
  return (uintptr_t)address - start < usable_bytes + 2 * GUARD_BYTES;
}

void require_aligned(const void *address, size_t alignment, const char *what) {
  if ((uintptr_t)address & (alignment - 1))
    fail("misaligned %s: %s used an address that is no multiple of %zu", what, current_name().text,
         alignment);
}

void require_shared(const void *address, size_t bytes, const char *what) {
  if (!is_near_shared(address))
    fail("%s gave %s an address that is not in shared memory", current_name().text, what);
  ptrdiff_t offset = shared_offset(address);
  if (offset < 0 || offset + bytes > shared_size) fail_at_address(address);
}

void fail_at_address(const void *address) {
  if (is_near_shared(address))
    fail("%s made an access at byte %td of shared memory, outside the launch's %zu bytes",
         current_name().text, shared_offset(address), shared_size);
  if (is_on_a_stack(address)) fail("%s overran its local memory", current_name().text);
  fail("%s touched the illegal address 0x%zx", current_name().text, (size_t)address);
}

// What -fsanitize=alignment calls, and its description of the access.
struct BadAccess { const char *file; unsigned line, column; const void *type; unsigned char log_alignment; };

extern "C" void __ubsan_handle_type_mismatch_v1_abort(const BadAccess *access, const void *) {
  fail("misaligned access on line %u: %s used an address that is no multiple of %d", access->line,
       current_name().text, 1 << access->log_alignment);
}
