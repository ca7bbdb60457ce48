"""Users' compute shaders, through wgpu."""
