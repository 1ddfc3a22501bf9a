/* Finds the CUDA driver on first use, and loads kernels into it. */
#include <dlfcn.h>

#include "cuda_api.h"

enum { DEFAULT_SHARED_BYTES = 48 << 10, MAX_DEVICES = 64 };

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct { DRIVER_FUNCTIONS(DECLARE) OPTIONAL_DRIVER_FUNCTIONS(DECLARE) } driver;
static char driver_problem[256];
static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static void open_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
#define FIND(name, ...) &&(*(void **)&driver.name = dlsym(library, #name))
#define TRY_TO_FIND(name, ...) *(void **)&driver.name = dlsym(library, #name);
  if (!(library DRIVER_FUNCTIONS(FIND))) {
    snprintf(driver_problem, sizeof driver_problem, "%s", dlerror());
    return;
  }
  OPTIONAL_DRIVER_FUNCTIONS(TRY_TO_FIND)
}

static int check_result(const struct call *call, const char *function, int result) {
  if (!result) return 0;
  const char *text = NULL;
  driver.cuGetErrorString(result, &text);
  return fail(call->symbol, "%s: %s (CUDA error %d)", function, text ? text : "failed", result);
}

#define CUDA(call, function, ...) check_result(call, #function, driver.function(__VA_ARGS__))

static int start_driver(const struct call *call) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_driver);
  if (*driver_problem)
    return fail(call->symbol, "CUDA needs an NVIDIA GPU and its driver: %s", driver_problem);
  return CUDA(call, cuInit, 0);
}

/* Finds the context that the CUDA runtime would use for this memory. It is kept for good. */
static int primary_context(const struct call *call, uint64_t address, void **context) {
  static void *retained[MAX_DEVICES];
  int ordinal = 0, device;
  if (address && driver.cuPointerGetAttribute(&ordinal, POINTER_DEVICE, address))
    return fail(call->symbol, "expected pointers to device memory");
  if (ordinal < 0 || ordinal >= MAX_DEVICES)
    return fail(call->symbol, "make a context of device %d current first", ordinal);
  pthread_mutex_lock(&driver_lock);
  int status = !retained[ordinal] &&
               (CUDA(call, cuDeviceGet, &device, ordinal) ||
                CUDA(call, cuDevicePrimaryCtxRetain, &retained[ordinal], device));
  *context = retained[ordinal];
  pthread_mutex_unlock(&driver_lock);
  return status;
}

struct context {
  void *handle;
  bool was_pushed;
};

/* Keeps the thread's current context, or else makes current the one for this memory. */
static int enter_context(const struct call *call, uint64_t address, struct context *context) {
  if (start_driver(call) || CUDA(call, cuCtxGetCurrent, &context->handle)) return FAILED;
  context->was_pushed = !context->handle;
  return context->was_pushed && (primary_context(call, address, &context->handle) ||
                                 CUDA(call, cuCtxPushCurrent_v2, context->handle));
}

static void leave_context(struct context *context) {
  if (context->was_pushed) driver.cuCtxPopCurrent_v2(&context->handle);
}

/* A plan's functions in one context. */
struct loaded {
  struct loaded *next;
  const struct tensorc_plan *plan;
  void *context, *functions[];
};

static int check_driver_version(const struct call *call, const struct tensorc_plan *plan) {
  int version;
  if (CUDA(call, cuDriverGetVersion, &version)) return FAILED;
  if (version >= plan->cuda_version) return 0;
  return fail(call->symbol, "this library needs %s, and this machine's driver is for CUDA %d.%d",
              plan->driver, version / 1000, version % 1000 / 10);
}

static int load_functions(const struct call *call, struct loaded *loaded) {
  const struct tensorc_plan *plan = loaded->plan;
  void *module = NULL;
  if (plan->launches_count &&
      (check_driver_version(call, plan) || CUDA(call, cuModuleLoadData, &module, plan->image)))
    return FAILED;
  for (int i = 0; i < plan->launches_count; i++) {
    const struct tensorc_launch *each = &plan->launches[i];
    void **function = &loaded->functions[i];
    if (each->maps_count && !driver.cuTensorMapEncodeTiled)
      return fail(call->symbol, "the kernel uses TMA, and this driver has no cuTensorMapEncodeTiled");
    if (CUDA(call, cuModuleGetFunction, function, module, each->symbol)) return FAILED;
    if (each->shared_bytes > DEFAULT_SHARED_BYTES &&
        CUDA(call, cuFuncSetAttribute, *function, MAX_DYNAMIC_SHARED_BYTES, each->shared_bytes))
      return FAILED;
  }
  return 0;
}

/* Returns NULL, with the message set, if they can't be loaded. */
static void *const *find_functions(const struct call *call, const struct tensorc_plan *plan,
                                   void *context) {
  static struct loaded *first;
  pthread_mutex_lock(&driver_lock);
  struct loaded *found = first;
  while (found && (found->plan != plan || found->context != context)) found = found->next;
  if (!found) {
    found = malloc(sizeof *found + plan->launches_count * sizeof(void *));
    if (found) *found = (struct loaded){first, plan, context};
    if (found ? load_functions(call, found) : fail(call->symbol, "out of memory")) {
      free(found);
      found = NULL;
    } else {
      first = found;
    }
  }
  pthread_mutex_unlock(&driver_lock);
  return found ? found->functions : NULL;
}
