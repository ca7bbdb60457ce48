"""Users' compute shaders, through wgpu."""

from pathlib import Path

PROBE_SHADER = Path(__file__).with_name("probe.wgsl")
