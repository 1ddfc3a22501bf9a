// Streams and events. Work runs only when the host waits for it, or for something that follows it.
#include <chrono>
#include <map>
#include <set>
#include <vector>

#include "driver.h"

namespace {
using Clock = std::chrono::steady_clock;
using Ticket = size_t;  // Work is numbered from 1, in the order in which it was queued.

struct Work {
  std::function<void()> action;
  std::vector<Ticket> after;
};
std::map<Ticket, Work> pending;
std::map<Ticket, Clock::time_point> event_times;
Ticket last_ticket;
}  // namespace

struct CUstream_st { bool blocking; Ticket last; };
struct CUevent_st { bool timed; Ticket record; };

namespace {
CUstream_st legacy = {true, 0};
// Neither is ever freed, so a stale handle can't come to name a new object.
std::set<CUstream> streams;
std::set<CUevent> events;

CUresult resolve(CUstream &stream) {
  if (!stream || stream == CU_STREAM_LEGACY)
    stream = &legacy;
  else if (!streams.count(stream))
    return refuse(CUDA_ERROR_INVALID_HANDLE, "no such stream");
  return CUDA_SUCCESS;
}

CUresult check_event(CUevent event) {
  return events.count(event) ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_HANDLE, "no such event");
}

// The legacy stream and the blocking streams wait for each other.
std::vector<Ticket> predecessors(CUstream stream) {
  std::vector<Ticket> tickets = {stream->last};
  if (stream->blocking) tickets.push_back(legacy.last);
  if (stream == &legacy)
    for (CUstream other : streams)
      if (other->blocking) tickets.push_back(other->last);
  return tickets;
}

CUresult finish(std::vector<Ticket> wanted) {
  std::set<Ticket> needed;
  while (!wanted.empty()) {
    auto work = pending.find(wanted.back());
    wanted.pop_back();
    if (work != pending.end() && needed.insert(work->first).second)
      wanted.insert(wanted.end(), work->second.after.begin(), work->second.after.end());
  }
  for (Ticket ticket : needed) {
    if (!sticky_error) pending[ticket].action();
    pending.erase(ticket);
  }
  return sticky_error;
}
}  // namespace

CUresult enqueue(CUstream stream, std::function<void()> action) {
  TRY(resolve(stream));
  if (capture(stream, action)) return CUDA_SUCCESS;
  pending[++last_ticket] = {action, predecessors(stream)};
  stream->last = last_ticket;
  return CUDA_SUCCESS;
}

CUresult finish_stream(CUstream stream) {
  TRY(resolve(stream));
  TRY(check_not_capturing("waiting for a stream"));
  return finish(predecessors(stream));
}

// The newest goes first, which is the order least kind to a missing wait.
CUresult finish_everything() {
  TRY(check_not_capturing("freeing, and waiting for the device"));
  while (!pending.empty()) finish({pending.rbegin()->first});
  return sticky_error;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  NEEDS_CONTEXT;
  if (flags & ~CU_STREAM_NON_BLOCKING) return refuse(CUDA_ERROR_INVALID_VALUE, "bad stream flags");
  streams.insert(*stream = new CUstream_st{!flags, 0});
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  NEEDS_CONTEXT;
  return streams.erase(stream) ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_HANDLE, "no such stream");
}

CUresult cuStreamSynchronize(CUstream stream) {
  NEEDS_CONTEXT;
  return finish_stream(stream);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  NEEDS_CONTEXT;
  TRY(check_event(event));
  TRY(enqueue(stream, [] {}));
  pending[last_ticket].after.push_back(event->record);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  NEEDS_CONTEXT;
  events.insert(*event = new CUevent_st{!(flags & CU_EVENT_DISABLE_TIMING), 0});
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  NEEDS_CONTEXT;
  TRY(check_event(event));
  events.erase(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  NEEDS_CONTEXT;
  TRY(check_event(event));
  TRY(enqueue(stream, [ticket = last_ticket + 1] { event_times[ticket] = Clock::now(); }));
  event->record = last_ticket;
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  NEEDS_CONTEXT;
  TRY(check_event(event));
  return finish({event->record});
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  NEEDS_CONTEXT;
  for (CUevent event : {start, end}) {
    TRY(check_event(event));
    if (!event->timed || !event->record)
      return refuse(CUDA_ERROR_INVALID_HANDLE, "the event is unrecorded, or keeps no time");
    if (pending.count(event->record))
      return refuse(CUDA_ERROR_NOT_READY, "nobody has waited for the event");
  }
  auto elapsed = event_times[end->record] - event_times[start->record];
  *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  return CUDA_SUCCESS;
}
