"""Workloads as users write them: values in text, tables, ONNX models and recorded calls."""
