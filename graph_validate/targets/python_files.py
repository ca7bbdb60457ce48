"""The files that a Python target's process has read, so that it can tell when it holds old code."""

import os
import sys
from collections.abc import Hashable
from importlib.machinery import SourceFileLoader
from typing import Any

from graph_validate.devices.warm import any_edited, fingerprint


class LoadedFiles:
    """Records the files that this process reads. Make it once in a process, before the target is imported."""

    def __init__(self) -> None:
        self._code: dict[str, Hashable] = {}
        self._data: dict[str, Hashable] = {}
        installed_stats = SourceFileLoader.path_stats

        def path_stats(loader: SourceFileLoader, path: str) -> Any:
            self._code.setdefault(path, fingerprint(path))
            if "-packages" not in path and not path.startswith(os.path.dirname(os.__file__)):
                # A .pyc knows its source's time only to the second. This makes Python neither read nor write one.
                raise OSError
            return installed_stats(loader, path)

        SourceFileLoader.path_stats = path_stats  # type: ignore[assignment, method-assign]
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("import", "ctypes.dlopen"):  # an extension module or a library is loaded
            name = arguments[1] if event == "import" else arguments[0]
            if isinstance(name, str | bytes | os.PathLike):
                path = os.path.abspath(os.fsdecode(name))
                self._code.setdefault(path, fingerprint(path))
        elif event == "open" and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])
            if arguments[2] & os.O_ACCMODE != os.O_RDONLY:  # the target's own output, which is bound to change
                self._data.pop(path, None)
            elif os.path.isfile(path) and not path.startswith(("/proc/", "/sys/")):
                self._data[path] = fingerprint(path)

    def outdated(self) -> bool:
        # A data file that is gone was a temporary one.
        self._data = {path: known for path, known in self._data.copy().items() if os.path.exists(path)}
        return any_edited(self._code.copy()) or any_edited(self._data)
