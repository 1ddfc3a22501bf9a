"""WGSL source, which wgpu compiles for Vulkan and Metal."""
