// The device, its primary context, and errors.
#include <cstdio>

#include "driver.h"

struct CUctx_st { int references; };

std::mutex api_lock;
CUresult sticky_error;

namespace {
bool initialized;
CUctx_st primary;
thread_local int pushes;  // With only one context, a thread's stack of them is a count.

CUresult check_device(CUdevice device) {
  return device ? refuse(CUDA_ERROR_INVALID_DEVICE, "there is only one device") : CUDA_SUCCESS;
}
}  // namespace

CUresult refuse(CUresult error, const std::string &why) {
  fprintf(stderr, "test driver: %s\n", why.c_str());
  return error;
}

CUresult check_initialized() {
  return initialized ? CUDA_SUCCESS : refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit comes first");
}

CUresult check_context() {
  TRY(check_initialized());
  if (!pushes) return refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
  if (!primary.references) return refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is released");
  return sticky_error;
}

CUresult cuInit(unsigned flags) {
  std::lock_guard guard(api_lock);
  if (flags) return refuse(CUDA_ERROR_INVALID_VALUE, "cuInit takes no flags");
  initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = DRIVER_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  switch (error) {
    case CUDA_ERROR_ILLEGAL_ADDRESS: *text = "an illegal memory access was encountered"; break;
    case CUDA_ERROR_INVALID_CONTEXT: *text = "invalid device context"; break;
    case CUDA_ERROR_INVALID_HANDLE: *text = "invalid resource handle"; break;
    case CUDA_ERROR_INVALID_VALUE: *text = "invalid argument"; break;
    case CUDA_ERROR_NOT_READY: *text = "device not ready"; break;
    case CUDA_ERROR_NOT_SUPPORTED: *text = "the test driver lacks this call"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
    default: *text = "refused by the test driver";
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  NEEDS_INIT;
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  NEEDS_INIT;
  *device = ordinal;
  return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  NEEDS_INIT;
  snprintf(name, length, "Test driver");
  return check_device(device);
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device) {
  NEEDS_INIT;
  *major = CAPABILITY / 10;
  *minor = CAPABILITY % 10;
  return check_device(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  NEEDS_INIT;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = CAPABILITY / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = CAPABILITY % 10; break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 1 << 20; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = MAX_SHARED_BYTES; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = setting("MULTIPROCESSORS", 132); break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
  return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  NEEDS_INIT;
  TRY(check_device(device));
  primary.references++;
  *context = &primary;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  NEEDS_INIT;
  TRY(check_device(device));
  if (!primary.references) return refuse(CUDA_ERROR_INVALID_CONTEXT, "the context isn't retained");
  primary.references--;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  NEEDS_INIT;
  if (context != &primary || !primary.references)
    return refuse(CUDA_ERROR_INVALID_CONTEXT, "pushed what is no live context");
  pushes++;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  NEEDS_INIT;
  if (!pushes) return refuse(CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
  pushes--;
  if (context) *context = &primary;
  return CUDA_SUCCESS;
}

// What pycuda calls, after a push, when it drops a context, even a primary one.
CUresult cuCtxDetach(CUcontext) {
  TRY(cuCtxPopCurrent(nullptr));
  return cuDevicePrimaryCtxRelease(0);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  NEEDS_INIT;
  *context = pushes ? &primary : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  NEEDS_CONTEXT;
  *device = 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  NEEDS_CONTEXT;
  return finish_everything();
}
