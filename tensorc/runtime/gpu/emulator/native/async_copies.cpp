// cp.async at its worst: the destination is garbage from the moment a copy starts, and the data
// arrives only when the thread waits for the copy's group.
#include "engine.h"

namespace {
// More than all of shared memory, in the smallest copies.
constexpr size_t QUEUE_LENGTH = 1 << 16;

struct Copy { void *to; const void *from; unsigned bytes, group; unsigned char data[16]; };
struct Queue { Copy *copies; unsigned length, open_group; };
Queue queues[MAX_CLUSTER_THREADS];

void finish_copy(const Copy &copy) {
  memcpy(copy.to, copy.data, copy.bytes);
  if (!tc_checks_races) return;
  record_access(copy.from, copy.bytes, READ);
  record_access(copy.to, copy.bytes, COPY_END);
}
}  // namespace

void create_copy_queues() {
  Copy *copies = (Copy *)allocate(thread_numbers * QUEUE_LENGTH * sizeof(Copy));
  for (unsigned thread = 0; thread < thread_numbers; thread++)
    queues[thread].copies = copies + thread * QUEUE_LENGTH;
}

// A block may end without waiting for its last copies.
void drop_copies() {
  for (unsigned thread = 0; thread < thread_numbers; thread++)
    queues[thread].length = queues[thread].open_group = 0;
}

void tc_start_copy(void *shared, const void *global, int bytes) {
  require_shared(shared, bytes, "cp.async");
  require_aligned(shared, bytes, "cp.async destination");
  require_aligned(global, bytes, "cp.async source");
  if (is_near_shared(global) || is_on_a_stack(global))
    fail("%s gave cp.async a source that is not in global memory", current_name().text);
  Queue &queue = queues[current_thread];
  if (queue.length == QUEUE_LENGTH) fail("%s never waits for its cp.async", current_name().text);
  Copy &copy = queue.copies[queue.length++];
  copy = {shared, global, (unsigned)bytes, queue.open_group};
  memcpy(copy.data, global, bytes);
  memset(shared, GARBAGE, bytes);
  if (!tc_checks_races) return;
  record_access(global, bytes, READ);
  record_access(shared, bytes, COPY_START);
}

// A group with no copies counts like any other.
void tc_commit_copies() { queues[current_thread].open_group++; }

// Copies that are in no group yet are not waited for.
void tc_wait_for_copies(int pending_groups) {
  Queue &queue = queues[current_thread];
  unsigned done = 0;
  while (done < queue.length && queue.copies[done].group + pending_groups < queue.open_group)
    finish_copy(queue.copies[done++]);
  queue.length -= done;
  memmove(queue.copies, queue.copies + done, queue.length * sizeof(Copy));
}
