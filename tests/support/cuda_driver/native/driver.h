// A stand-in for libcuda.so.1, with one device. It refuses what the driver API forbids, and does
// queued work as late as that API allows, so that a missing wait gives a wrong answer.
#pragma once
#include <cuda.h>

#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>

// context.cpp
extern std::mutex api_lock;
extern CUresult sticky_error;
CUresult refuse(CUresult error, const std::string &why);  // also says why, on stderr
CUresult check_initialized();
CUresult check_context();

#define TRY(call) \
  if (CUresult error = (call)) return error
#define NEEDS_INIT                 \
  std::lock_guard guard(api_lock); \
  TRY(check_initialized())
#define NEEDS_CONTEXT              \
  std::lock_guard guard(api_lock); \
  TRY(check_context())

// It is an H100 with the headers' CUDA version, unless variables such as TEST_DRIVER_VERSION say not.
inline int setting(const std::string &name, int usual) {
  const char *text = getenv(("TEST_DRIVER_" + name).c_str());
  return text ? atoi(text) : usual;
}
inline const int DRIVER_VERSION = setting("VERSION", CUDA_VERSION);
inline const int CAPABILITY = setting("CAPABILITY", 90);
inline const int MAX_SHARED_BYTES = setting("SHARED_KIB", 227) << 10;
constexpr int DEFAULT_SHARED_BYTES = 48 << 10;

// streams.cpp
CUresult enqueue(CUstream stream, std::function<void()> action);
CUresult finish_stream(CUstream stream);
CUresult finish_everything();

// capture.cpp
bool capture(CUstream stream, const std::function<void()> &action);  // if the stream is capturing
CUresult check_not_capturing(const std::string &what);

// memory.cpp
bool is_device_memory(CUdeviceptr start, size_t bytes);
