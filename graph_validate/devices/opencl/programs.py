"""Build OpenCL programs, once for each process."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.devices.cache import digest
from graph_validate.devices.launch import Sources
from graph_validate.devices.opencl.driver import OUT_OF_HOST_MEMORY, Driver, DriverError, Handle, Tree
from graph_validate.devices.opencl.needs import explain_build, require
from graph_validate.devices.scratch import lack_of_room
from graph_validate.devices.warm import fingerprint

_NAME = re.compile(r'["<]([^"<>\n\0]+)[">]')


def _joined(sources: Sources) -> str:
    """Join the sources. The #line marks keep file names and line numbers right in the compiler's log."""
    paths = (Path(unit.path) for unit in sources.units)
    texts = ((path.name, path.read_text("utf-8-sig", "replace")) for path in paths)
    return "".join(
        f'#line 1 "{"".join(c for c in name if c.isalnum() or c in "._- ")}"\n{text}\n' for name, text in texts
    )


@cache
def _built(driver: Driver, source: str, options: tuple[str, ...], tree: Tree | None = None) -> Mapping[str, Handle]:
    try:
        return driver.build(source, options, tree)
    except DriverError as error:
        driver.is_lost = error.code == OUT_OF_HOST_MEMORY
        cause = explain_build(driver, str(error)) + ("" if driver.place else lack_of_room(str(error)))
        raise TargetError(f"The OpenCL build failed on {driver.description}.{cause}\n{str(error)[:4000]}") from None


@cache
def _our_kernels(driver: Driver, sources: Sources) -> Mapping[str, Handle]:
    return _built(driver, _joined(sources), ("-cl-std=CL1.2", *sources.build_options))


def _included(path: Path, options: Sequence[str]) -> dict[Path, Hashable]:
    """Return the fingerprint of each file that a kernel may include.

    No driver lists them, so any name in a directive counts.
    """
    words = [word.removeprefix("-I") for word in options]
    folders = [folder for word in (".", *words) if os.path.isdir(folder := path.parent / word)]
    found: dict[Path, Hashable] = {}
    waiting = [(path.parent, name) for word in (path.name, *words) for name in (word, *_NAME.findall(word))]
    while waiting:
        beside, name = waiting.pop()
        for file in {Path(os.path.realpath(folder / name)) for folder in (beside, *folders)} - found.keys():
            if os.path.isfile(file):
                found[file] = fingerprint(str(file))
                directives = re.findall(r"(?m)^\W*#(?:.*\\\n)*.*", file.read_text("utf-8-sig", "replace"))
                waiting += [(file.parent, name) for name in _NAME.findall("\n".join(directives))]
    return found


def built_kernels(driver: Driver, sources: Sources, more: str = "") -> Mapping[str, Handle]:
    """Build the sources, and return their kernels by name. `more` is appended to a user's source."""
    require(driver, sources.needs)
    if sources.ours:
        return _our_kernels(driver, sources)
    paths = [Path(unit.path) for unit in sources.units if not unit.ours]
    # OpenCL has no way to quote a folder with spaces in it, so the build runs from that of the last file.
    beside = (os.path.relpath(path.parent, paths[-1].parent) for path in paths)
    folders = [f"-I{folder}" for folder in dict.fromkeys(beside) if folder != "." and len(folder.split()) == 1]
    options = *sources.build_options, *folders, "-cl-kernel-arg-info"
    # The stamp is passed as an option, to reach the drivers' caches, some of which look at no included file.
    included = _included(paths[-1], (*options, *map(str, paths[:-1])))
    stamp = digest(str(sorted(included.items())))
    return _built(
        driver,
        _joined(sources) + more,
        ("-I.", *options, f"-DGV_EDITION_{stamp}"),
        Tree(paths[-1].parent, tuple(included)),
    )
