"""Build and launch compute shaders through wgpu, on Vulkan or Metal."""
