"""NVIDIA kernels as LLVM IR, which LLVM turns into PTX."""
