"""Build OpenCL programs, once for each process and, on PoCL, once for each machine."""

import os
import re
import warnings
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import cast

from graph_validate.core.errors import TargetError
from graph_validate.devices import cache as disk_cache
from graph_validate.devices.launch import Sources
from graph_validate.devices.opencl.drivers import cl, describe
from graph_validate.devices.signature import Parameter
from graph_validate.devices.warm import edition

_NAME = re.compile(r'["<]([^"<>\n\0]+)[">]')
_NUMBER_BYTES = {"char": 1, "short": 2, "int": 4, "long": 8, "half": 2, "float": 4, "double": 8}


def _joined(sources: Sources) -> str:
    """The #line marks keep file names and line numbers right in the compiler's log."""
    paths = (Path(unit.path) for unit in sources.units)
    texts = ((path.name, path.read_text("utf-8-sig", "replace")) for path in paths)
    return "".join(
        f'#line 1 "{"".join(c for c in name if c.isalnum() or c in "._- ")}"\n{text}\n' for name, text in texts
    )


def _compile(context: cl.Context, source: str, options: Sequence[str]) -> cl.Program:
    program = cl.Program(context, source)
    try:
        with warnings.catch_warnings(action="ignore"):
            program.build(list(options))
    except cl.Error as error:
        raise TargetError(
            f"The OpenCL build failed on {describe(context.devices[0])}:\n{str(error).strip()[:4000]}"
        ) from None
    return program


def _kernels(program: cl.Program) -> dict[str, cl.Kernel]:
    return {kernel.function_name: kernel for kernel in program.all_kernels()}


def _is_pocl(device: cl.Device) -> bool:
    return "Portable Computing Language" in device.platform.name


@cache
def _our_kernels(context: cl.Context, sources: Sources) -> dict[str, cl.Kernel]:
    device, source = context.devices[0], _joined(sources)
    options = ["-cl-std=CL1.2", *sources.build_options]
    # Other drivers have caches of their own, and their developers need each new compiler to compile anew.
    if not _is_pocl(device):
        return _kernels(_compile(context, source, options))
    settings = str(sorted(item for item in os.environ.items() if item[0].startswith("POCL_WORK_GROUP")))
    name = "cl-" + disk_cache.digest(source, *options, describe(device), device.platform.version, settings)
    if binary := disk_cache.load(name):
        try:
            return _kernels(cl.Program(context, [device], [binary]).build(options))
        except cl.Error:
            pass  # from another build of this PoCL version
    program = _compile(context, source, options)
    disk_cache.store(name, cast(list[bytes], program.get_info(cl.program_info.BINARIES))[0])
    return _kernels(program)


def _included(path: Path, options: Sequence[str]) -> dict[Path, Hashable]:
    """The edition of each file that a kernel may include. No driver tells, so every name in a directive counts."""
    words = [word.removeprefix("-I") for word in options]
    folders = [folder for word in (".", *words) if os.path.isdir(folder := path.parent / word)]
    found: dict[Path, Hashable] = {}
    waiting = [(path.parent, name) for word in (path.name, *words) for name in (word, *_NAME.findall(word))]
    while waiting:
        beside, name = waiting.pop()
        for file in {Path(os.path.realpath(folder / name)) for folder in (beside, *folders)} - found.keys():
            if os.path.isfile(file):
                found[file] = edition(str(file))
                directives = re.findall(r"(?m)^\W*#(?:.*\\\n)*.*", file.read_text("utf-8-sig", "replace"))
                waiting += [(file.parent, name) for name in _NAME.findall("\n".join(directives))]
    return found


@cache
def _user_kernels(context: cl.Context, path: str, source: str, options: tuple[str, ...]) -> dict[str, cl.Kernel]:
    # OpenCL has no way to quote a folder with spaces in it, so the build runs from there.
    previous = os.getcwd()
    os.chdir(os.path.dirname(path))
    try:
        program = _compile(context, source, ["-I.", *options])
    finally:
        os.chdir(previous)
    if _is_pocl(context.devices[0]):
        program.get_info(cl.program_info.BINARIES)  # makes it compile now, and not within the kernel's time
    return _kernels(program)


def built_kernels(context: cl.Context, sources: Sources) -> dict[str, cl.Kernel]:
    if sources.ours:
        return _our_kernels(context, sources)
    paths = [Path(unit.path) for unit in sources.units if not unit.ours]
    # The build runs from the last file's folder.
    beside = (os.path.relpath(path.parent, paths[-1].parent) for path in paths)
    folders = [f"-I{folder}" for folder in dict.fromkeys(beside) if folder != "." and len(folder.split()) == 1]
    options = *sources.build_options, *folders, "-cl-kernel-arg-info"
    # As an option it also reaches the caches of drivers, some of which look at no included file.
    included = _included(paths[-1], (*options, *map(str, paths[:-1])))
    stamp = disk_cache.digest(str(sorted(included.items())))
    return _user_kernels(context, str(paths[-1]), _joined(sources), (*options, f"-DGV_EDITION_{stamp}"))


def _parameter(kernel: cl.Kernel, place: int) -> Parameter:
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    name, spelled = (str(kernel.get_arg_info(place, each)) for each in (info.NAME, info.TYPE_NAME))
    space = kernel.get_arg_info(place, info.ADDRESS_QUALIFIER)
    if special := re.fullmatch(r"(image|sampler)\w*_t", spelled):
        return Parameter(name, special[1], spelled=spelled)
    if space != spaces.PRIVATE:
        is_local = space == spaces.LOCAL
        return Parameter(name, "local" if is_local else "pointer", spelled="__local " * is_local + spelled)
    number = re.fullmatch(rf"(u|unsigned )?({'|'.join(_NUMBER_BYTES)})(\d*)", spelled)
    if number is None:  # a typedef, or a struct
        return Parameter(name, "unknown", spelled=spelled)
    kind = "real" if number[2] in ("half", "float", "double") else "whole"
    return Parameter(name, kind, _NUMBER_BYTES[number[2]], spelled, int(number[3] or 1), signed=not number[1])


@cache
def parameters_of(kernel: cl.Kernel) -> tuple[Parameter, ...]:
    return tuple(_parameter(kernel, place) for place in range(kernel.num_args))
