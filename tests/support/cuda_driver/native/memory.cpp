// Device memory is host memory that starts as garbage, with a page after it that can't be touched.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "driver.h"

namespace {
constexpr size_t ALIGNMENT = 256, TOTAL_BYTES = 1 << 30;

struct Allocation { size_t bytes; char *mapping; size_t mapped_bytes; };
std::map<CUdeviceptr, Allocation> allocations;
size_t used_bytes;

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

CUresult check_device_range(CUdeviceptr start, size_t bytes) {
  if (is_device_memory(start, bytes)) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_VALUE, "the bytes are not within one allocation");
}
}  // namespace

bool is_device_memory(CUdeviceptr start, size_t bytes) {
  auto next = allocations.upper_bound(start);
  if (next == allocations.begin()) return false;
  auto &[base, allocation] = *--next;
  return bytes <= allocation.bytes && start - base <= allocation.bytes - bytes;
}

static CUresult allocate(CUdeviceptr *pointer, size_t bytes) {
  if (!bytes) return refuse(CUDA_ERROR_INVALID_VALUE, "an allocation can't be empty");
  if (bytes > TOTAL_BYTES - used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  size_t page = sysconf(_SC_PAGESIZE), usable = round_up(bytes, page);
  char *mapping = (char *)mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping, usable, PROT_READ | PROT_WRITE))
    return CUDA_ERROR_OUT_OF_MEMORY;
  memset(mapping, 0xff, usable);
  *pointer = (CUdeviceptr)(mapping + usable - round_up(bytes, ALIGNMENT));
  allocations[*pointer] = {bytes, mapping, usable + page};
  used_bytes += bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes) {
  NEEDS_CONTEXT;
  TRY(check_not_capturing("allocating"));
  return allocate(pointer, bytes);
}

// These two work only in a capture. The graph keeps the address, and each run leaves garbage there.
CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
  NEEDS_CONTEXT;
  return capture(stream, [] {}) ? allocate(pointer, bytes) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
  NEEDS_CONTEXT;
  if (!allocations.count(pointer)) return refuse(CUDA_ERROR_INVALID_VALUE, "no such allocation");
  auto scramble = [=] { memset((void *)pointer, 0xff, allocations[pointer].bytes); };
  return capture(stream, scramble) ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  NEEDS_CONTEXT;
  auto found = allocations.find(pointer);
  if (found == allocations.end()) return refuse(CUDA_ERROR_INVALID_VALUE, "no such allocation");
  TRY(finish_everything());  // The real one waits for the device too.
  munmap(found->second.mapping, found->second.mapped_bytes);
  used_bytes -= found->second.bytes;
  allocations.erase(found);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  NEEDS_CONTEXT;
  *free = TOTAL_BYTES - used_bytes;
  *total = TOTAL_BYTES;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  NEEDS_INIT;
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return CUDA_ERROR_NOT_SUPPORTED;
  if (!is_device_memory(pointer, 1)) return CUDA_ERROR_INVALID_VALUE;
  *(int *)value = 0;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  NEEDS_CONTEXT;
  TRY(check_device_range(to, bytes));
  return enqueue(stream, [=] { memcpy((void *)to, from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  NEEDS_CONTEXT;
  TRY(check_device_range(from, bytes));
  return enqueue(stream, [=] { memcpy(to, (void *)from, bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  NEEDS_CONTEXT;
  TRY(check_device_range(to, bytes));
  TRY(check_device_range(from, bytes));
  if (to < from + bytes && from < to + bytes)
    return refuse(CUDA_ERROR_INVALID_VALUE, "a copy's two ends overlap");
  return enqueue(stream, [=] { memcpy((void *)to, (void *)from, bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  NEEDS_CONTEXT;
  TRY(check_device_range(to, bytes));
  return enqueue(stream, [=] { memset((void *)to, value, bytes); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  TRY(cuMemcpyHtoDAsync(to, from, bytes, nullptr));
  return cuStreamSynchronize(nullptr);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  TRY(cuMemcpyDtoHAsync(to, from, bytes, nullptr));
  return cuStreamSynchronize(nullptr);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) {
  return cuMemsetD8Async(to, value, bytes, nullptr);
}
