"""A program as the target, such as a simulator. It works on a folder of raw files."""

import os
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import KernelError, TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors, TensorSpec
from graph_validate.devices.child import ending
from graph_validate.devices.launch import Poison, Run
from graph_validate.devices.scratch import temporary_folder
from graph_validate.targets.base import Backend, refuse_if
from graph_validate.targets.table import EXEC
from graph_validate.targets.user.folder import raw_files
from graph_validate.targets.user.status import DECLINES

NOT_RUN = 126, 127  # from a shell or the loader: a command or a library is missing, or cannot be run
PLACEHOLDER = "{}"


class ProgramBackend(Backend):
    def __init__(self, device: str | None) -> None:
        self._device = device  # the program finds it in the parameter file

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._params, self._tensors = params, operands
        self._words = shlex.split(params.run.target.removeprefix(EXEC))
        return Ran(params.run.target, self._device or "a program", " ".join(map(os.path.basename, self._words)))

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        self._tensors, outputs = {**self._tensors, **(feed or {})}, self._params.layer.outputs
        with temporary_folder() as name:
            folder = Path(name)
            for file, content in raw_files(self._params, self._tensors):
                (folder / file).write_bytes(content)
            try:
                seconds = self._execute(folder)
                return Run({name: _output(folder / f"{name}.bin", spec) for name, spec in outputs.items()}, seconds)
            except KernelError:  # the program is not to blame if the disk is full, in which case this write raises
                (folder / ".room").write_bytes(bytes(sum(spec.nbytes for spec in outputs.values())))
                raise

    def _execute(self, folder: Path) -> float:
        words = self._words if any(PLACEHOLDER in word for word in self._words) else [*self._words, PLACEHOLDER]
        start = time.perf_counter()
        try:
            status = subprocess.call([word.replace(PLACEHOLDER, str(folder)) for word in words], cwd=folder)
        except OSError as error:
            raise TargetError(f"{words[0]} cannot be run: {error.strerror}.") from None
        refuse_if(status == DECLINES, f"The program exited with status {DECLINES}, which declines the case.")
        if status in NOT_RUN:
            raise TargetError(f"The program {ending(status)}, which means that a command could not be started.")
        if status:
            raise KernelError("crash" if status < 0 else "kernel-error", f"The program {ending(status)}.")
        return time.perf_counter() - start


def _output(path: Path, spec: TensorSpec) -> Array:
    if not path.is_file():
        raise KernelError("never-written", f"The program wrote no {path.name} in its folder.")
    if (size := path.stat().st_size) != spec.nbytes:
        raise KernelError(
            "wrong-shape", f"{path.name} has {size:,} bytes; shape {spec.shape} in {spec.type} needs {spec.nbytes:,}."
        )
    return np.fromfile(path, np.uint8).view(spec.dtype).reshape(spec.shape)


open_backend = ProgramBackend
