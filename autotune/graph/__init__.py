"""The graph layer turns a whole model into a plan of calls to ordinary operators.

An importer, such as `onnx`, builds the nodes of `ir`, whose meanings are the `functions`. The
`passes` rewrite the graph, `fusion` groups its nodes into kernels, and `lowering` makes the `plan`.
"""
