// Modules and launches. The folder TEST_DRIVER_BUILDS has a NAME.so beside each NAME.cubin, which
// is the emulator's build of the same source (see host_builds.py), and that is what runs.
#include <dirent.h>
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <set>
#include <vector>

#include "driver.h"

struct CUmod_st { void *library; };

struct CUfunc_st {
  CUmodule module;
  std::string symbol;
  const int *sizes;   // of the arguments
  const char *kinds;  // of the arguments: 'p' for a pointer, 's' for a scalar, 'm' for a tensor map
  unsigned cluster, max_shared_bytes;
};

namespace {
using Extents = std::array<unsigned, 3>;
using Arguments = std::vector<std::array<unsigned long long, 16>>;  // A tensor map is the largest.

std::set<CUmodule> modules;
std::set<CUfunction> functions;
std::string launch_log;

// An image comes with no size, so this reads no further than its first byte that differs.
bool starts_with_file(const unsigned char *image, const std::string &path) {
  FILE *file = fopen(path.c_str(), "rb");
  if (!file) return false;
  int byte;
  while ((byte = getc(file)) != EOF && byte == *image) image++;
  fclose(file);
  return byte == EOF;
}

std::string find_host_build(const void *image) {
  const char *folder = getenv("TEST_DRIVER_BUILDS");
  DIR *entries = folder ? opendir(folder) : nullptr;
  if (!entries) return "";
  std::string found;
  while (dirent *entry = readdir(entries)) {
    const char *suffix = strrchr(entry->d_name, '.');
    if (!suffix || strcmp(suffix, ".cubin")) continue;
    std::string stem = folder + ("/" + std::string(entry->d_name, suffix - entry->d_name));
    if (starts_with_file((const unsigned char *)image, stem + ".cubin")) found = stem + ".so";
  }
  closedir(entries);
  return found;
}

CUresult check_module(CUmodule module) {
  return modules.count(module) ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_HANDLE, "no such module");
}

CUresult check_function(CUfunction function) {
  if (!functions.count(function)) return refuse(CUDA_ERROR_INVALID_HANDLE, "no such function");
  return check_module(function->module);
}

CUresult check_extents(Extents extents, Extents limits) {
  for (int axis = 0; axis < 3; axis++)
    if (!extents[axis] || extents[axis] > limits[axis])
      return refuse(CUDA_ERROR_INVALID_VALUE, "a grid or a block is empty or too large");
  return CUDA_SUCCESS;
}

void copy_arguments(CUfunction function, void **pointers, Arguments &arguments) {
  for (const int *size = function->sizes; *size; size++) memcpy(&arguments.emplace_back(), *pointers++, *size);
}

// Each argument is aligned to its size.
CUresult unpack_arguments(CUfunction function, void **extra, Arguments &arguments) {
  if (strchr(function->kinds, 'm'))
    return refuse(CUDA_ERROR_INVALID_VALUE, "only the cubin knows a tensor map's place in a buffer");
  const char *buffer = nullptr;
  size_t given = 0, offset = 0;
  for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = (const char *)extra[1];
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) given = *(size_t *)extra[1];
  }
  for (const int *size = function->sizes; *size; offset += *size++) {
    offset = (offset + *size - 1) / *size * *size;
    if (offset + *size <= given) memcpy(&arguments.emplace_back(), buffer + offset, *size);
  }
  if (offset == given) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_VALUE, "the arguments take " + std::to_string(offset) + " bytes");
}

void run(CUfunction function, Extents grid, Extents block, size_t shared_bytes, Arguments arguments) {
  const char *failure = nullptr;
  std::vector<void *> addresses;
  for (size_t i = 0; i < arguments.size(); i++) {
    addresses.push_back(&arguments[i]);
    if (function->kinds[i] == 'p' && arguments[i][0] && !is_device_memory(arguments[i][0], 0))
      failure = "an argument doesn't point to device memory";
  }
  using Launch = const char *(const char *, const void *, const void *, size_t, void **);
  auto launch = (Launch *)dlsym(function->module->library, "tc_launch");
  if (!failure) failure = launch(function->symbol.c_str(), &grid, &block, shared_bytes, addresses.data());
  if (failure) sticky_error = refuse(CUDA_ERROR_ILLEGAL_ADDRESS, function->symbol + ": " + failure);
}
}  // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  NEEDS_CONTEXT;
  if (!setting("LOADS_IN_CAPTURE", DRIVER_VERSION >= 12030)) TRY(check_not_capturing("loading a module"));
  std::string path = find_host_build(image);
  if (path.empty()) return refuse(CUDA_ERROR_INVALID_IMAGE, "the image is no cubin that we know");
  void *library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) return refuse(CUDA_ERROR_INVALID_IMAGE, dlerror());
  modules.insert(*module = new CUmod_st{library});
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
  for (unsigned i = 0; i < count; i++)  // The logs are empty.
    if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      values[i] = nullptr;
  return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
  NEEDS_CONTEXT;
  TRY(check_module(module));
  TRY(finish_everything());
  modules.erase(module);
  dlclose(module->library);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *symbol) {
  NEEDS_CONTEXT;
  TRY(check_module(module));
  auto sizes_of = (const int *(*)(const char *))dlsym(module->library, "tc_argument_sizes");
  auto kinds = (const char *)dlsym(module->library, (std::string("kinds_of_") + symbol).c_str());
  if (!kinds) return refuse(CUDA_ERROR_NOT_FOUND, std::string("no kernel is called ") + symbol);
  auto cluster = (const unsigned *)dlsym(module->library, (std::string("cluster_of_") + symbol).c_str());
  *function = new CUfunc_st{module, symbol, sizes_of(symbol), kinds, *cluster, DEFAULT_SHARED_BYTES};
  functions.insert(*function);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  NEEDS_CONTEXT;
  TRY(check_function(function));
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
  if (value < 0 || value > MAX_SHARED_BYTES)
    return refuse(CUDA_ERROR_INVALID_VALUE, "the device has less shared memory than that");
  function->max_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned columns, unsigned rows, unsigned layers,
                        unsigned x, unsigned y, unsigned z, unsigned shared_bytes, CUstream stream,
                        void **separate_arguments, void **extra) {
  NEEDS_CONTEXT;
  if (separate_arguments && extra) return refuse(CUDA_ERROR_INVALID_VALUE, "the arguments are given twice");
  TRY(check_function(function));
  Extents grid = {columns, rows, layers}, block = {x, y, z};
  TRY(check_extents(grid, {INT32_MAX, 65535, 65535}));
  TRY(check_extents(block, {1024, 1024, 64}));
  if (x * y * z > 1024) return refuse(CUDA_ERROR_INVALID_VALUE, "a block has too many threads");
  if (columns % function->cluster) return refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the grid isn't whole clusters");
  if (shared_bytes > function->max_shared_bytes)
    return refuse(CUDA_ERROR_INVALID_VALUE, "this much shared memory needs cuFuncSetAttribute");
  Arguments arguments;
  if (separate_arguments)
    copy_arguments(function, separate_arguments, arguments);
  else
    TRY(unpack_arguments(function, extra, arguments));
  TRY(enqueue(stream, [=] { run(function, grid, block, shared_bytes, arguments); }));
  launch_log += function->symbol;
  for (size_t number : std::array<size_t, 8>{columns, rows, layers, x, y, z, shared_bytes, (size_t)stream})
    launch_log += " " + std::to_string(number);
  launch_log += "\n";
  return CUDA_SUCCESS;
}

// A line for each launch so far: its symbol, grid, block, shared bytes and stream.
extern "C" const char *test_driver_launches() { return launch_log.c_str(); }
