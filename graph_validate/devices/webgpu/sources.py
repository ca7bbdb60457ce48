"""Compile a shader's file, once for each process and edit."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.devices.scratch import temporary_folder
from graph_validate.devices.toolchain import host_compiler, prerequisites
from graph_validate.devices.warm import fingerprint
from graph_validate.devices.webgpu.gpu import Gpu
from graph_validate.devices.webgpu.interface import Shader
from graph_validate.devices.webgpu.spirv import SpirvShader
from graph_validate.devices.webgpu.spirv_module import shader_tool
from graph_validate.devices.webgpu.wgsl import WgslShader

_GLSLC = "glslc", "-fshader-stage=compute", "--target-env=vulkan1.1"  # wgpu does not read all of later versions
_loaded: dict[tuple[str, tuple[str, ...]], Shader] = {}


def _built(command: Sequence[str], path: str, text: str, files: list[str]) -> bytes:
    """Run a compiler on `text` as the content of `path`, and return its output. Included files are added to `files`."""
    with temporary_folder() as folder:
        source, output, rule = (Path(folder, name) for name in (os.path.basename(path), ".output", ".rule"))
        source.write_text(text)
        words = [*command, f"-I{os.path.dirname(path)}", "-MD", "-MF", str(rule), str(source), "-o", str(output)]
        shader_tool(words, "glslc" if command[0] == "glslc" else "gcc", hidden=folder + os.sep)
        files += (each for each in prerequisites(rule) if not each.startswith(folder))
        return output.read_bytes()


def _shader(gpu: Gpu, path: str, options: Sequence[str], files: list[str]) -> Shader:
    if path.lower().endswith(".spv"):
        if options:
            raise TargetError(f"{path} is compiled already, so build-options would be ignored. Drop them.")
        return SpirvShader(Path(path).read_bytes(), path)
    text = Path(path).read_text("utf-8-sig", "replace")
    if not path.lower().endswith(".wgsl"):
        return SpirvShader(_built([*_GLSLC, *options], path, text, files), path)
    # WGSL has no preprocessor, so runtimes such as llama.cpp bring one like C's.
    if options or re.search(r"(?m)^\s*#", text):
        command = [*host_compiler(), "-E", "-P", "-undef", "-nostdinc", "-w", *options, "-xc"]
        text = _built(command, path, text, files).decode(errors="replace")
    return WgslShader(gpu, text)


def load_shader(gpu: Gpu, path: str, options: tuple[str, ...]) -> Shader:
    if (path, options) not in _loaded or _loaded[path, options].outdated():
        before, files = fingerprint(path), list[str]()
        shader = _loaded[path, options] = _shader(gpu, path, options, files)
        shader.fingerprints = {each: fingerprint(each) for each in files} | {path: before}
    return _loaded[path, options]
