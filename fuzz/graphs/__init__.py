"""Random ONNX graphs give the same results when compiled as in ONNX's reference evaluator."""
