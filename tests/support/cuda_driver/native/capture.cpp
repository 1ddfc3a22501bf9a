// Stream capture and graphs. One stream may capture at a time, in the strictest mode.
#include <vector>

#include "driver.h"

struct CUgraph_st { std::vector<std::function<void()>> nodes; };
struct CUgraphExec_st : CUgraph_st {};

namespace {
CUstream capturing;
CUgraph captured;  // null once a forbidden call has spoilt it
}  // namespace

bool capture(CUstream stream, const std::function<void()> &action) {
  if (!capturing || stream != capturing) return false;
  if (captured) captured->nodes.push_back(action);
  return true;
}

CUresult check_not_capturing(const std::string &what) {
  if (!capturing) return CUDA_SUCCESS;
  delete captured;
  captured = nullptr;
  return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a capture forbids " + what);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  NEEDS_CONTEXT;
  if (capturing || mode != CU_STREAM_CAPTURE_MODE_GLOBAL) return CUDA_ERROR_NOT_SUPPORTED;
  if (!stream || stream == CU_STREAM_LEGACY)
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream can't capture");
  capturing = stream;
  captured = new CUgraph_st;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  NEEDS_CONTEXT;
  *status = captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  if (!capturing || stream != capturing) *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  NEEDS_CONTEXT;
  if (!capturing || stream != capturing)
    return refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream isn't capturing");
  capturing = nullptr;
  *graph = captured;
  return captured ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  NEEDS_CONTEXT;
  if (flags) return CUDA_ERROR_NOT_SUPPORTED;
  *executable = new CUgraphExec_st{*graph};
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  NEEDS_CONTEXT;
  for (auto &node : executable->nodes) TRY(enqueue(stream, node));
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  NEEDS_CONTEXT;
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  NEEDS_CONTEXT;
  delete executable;
  return CUDA_SUCCESS;
}
