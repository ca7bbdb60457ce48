"""Our side of the runner's protocol. src/runner.c is the other."""

import math
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, Tensors, numpy_dtype
from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.devices.child import ChildEndedError, ending
from graph_validate.targets.base import Backend, Poison, Run, out_of_bounds
from graph_validate.targets.hosted import SETUP_SECONDS, echo, last_words, transfer_allowance
from graph_validate.targets.layer_struct import layer_struct, weights_scales
from graph_validate.targets.neon.build import Program
from graph_validate.targets.neon.devices import Device

_GREETING = b"graph-validate runner\n"
_REQUEST = struct.Struct("<4id5Q")
_REPLY = struct.Struct("<2id")
_PREPARE, _RUN = range(2)
_OUT_OF_MEMORY = 71
# The runner ends itself at the timeout. This is for one that cannot, and for a slow line to a board.
_LOCAL_GRACE_FACTOR, _REMOTE_GRACE_FACTOR = 5, 60


class Choice(NamedTuple):
    name: str
    method: str
    arithmetic: int = 0


def _as_bytes(array: "Array | None") -> "Array | bytes":
    return b"" if array is None else np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class RunnerBackend(Backend):
    poisons = True

    def __init__(self, device: Device, program: Program) -> None:
        self.device = device
        binary = program.binary()
        try:
            self._child = device.start(binary)
            with self._exchange(None):
                deadline, heard = time.monotonic() + SETUP_SECONDS, b""
                while heard != _GREETING:  # a board's login script may print first
                    heard = (heard + self._child.receive(1, deadline))[-len(_GREETING) :]
                self.features = self._reply(deadline)[0].split()
        finally:
            device.clean_up()

    def choose(self, params: ExampleParams, bias: "Array | None") -> Choice:
        raise NotImplementedError

    @contextmanager
    def _exchange(self, timeout: float | None) -> Iterator[None]:
        """`timeout` is None until the kernel itself has the turn."""
        try:
            yield
        except UnsupportedError:
            raise
        except BaseException as error:
            try:
                if isinstance(error, ChildEndedError | TimeoutError):
                    raise self._why_it_stopped(timeout, silent=isinstance(error, TimeoutError)) from None
                raise
            finally:
                self.close()

    def _why_it_stopped(self, timeout: float | None, silent: bool) -> Exception:
        place = self.device.description
        if silent and (self.device.remote or timeout is None):
            return TargetError(f"{place} stopped answering.")
        status = -signal.SIGALRM if silent else self.device.runner_status(self._child.status())
        if status is None:
            return TargetError(f"The connection to {place} was lost.{last_words(self._child)}")
        if status == _OUT_OF_MEMORY:
            return TargetError(f"The runner on {place} ran out of memory. Use smaller sizes.")
        if timeout is None:
            return TargetError(
                f"Before any kernel ran, the runner on {place} {ending(status)}.{last_words(self._child)}"
            )
        if status == -signal.SIGALRM:
            return KernelError("timeout", f"The kernel was still running at the timeout of {timeout:g} s.")
        return KernelError("crash", f"The kernel crashed: its process {ending(status)}.{last_words(self._child)}")

    def _reply(self, deadline: float) -> tuple[str, float]:
        unsupported, size, seconds = _REPLY.unpack(self._child.receive(_REPLY.size, deadline))
        text = bytes(self._child.receive(size, deadline)).decode(errors="replace") if size else ""
        if unsupported:
            raise UnsupportedError(text)
        return text, seconds

    def prepare(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Ran:
        self._params, choice = params, self.choose(params, bias)
        tensors = [_as_bytes(array) for array in (None, weights, bias, weights_scales(params))]
        request = _REQUEST.pack(_PREPARE, choice.arithmetic, 0, 0, 0, *map(len, tensors), 0)
        deadline = time.monotonic() + SETUP_SECONDS
        with self._exchange(None):
            self._child.send([request, layer_struct(params, choice.method), *tensors], deadline)
            self._reply(deadline)
        return Ran(params.target, self.device.description, choice.name)

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        params, dtype = self._params, numpy_dtype(self._params.type)
        tensors = [_as_bytes(array) for array in feed or (None, None, None)]
        size = math.prod(params.shapes.output) * dtype.itemsize
        request = _REQUEST.pack(_RUN, 0, *poison, params.timeout, *map(len, tensors), 0, size)
        grace = transfer_allowance(params) * (_REMOTE_GRACE_FACTOR if self.device.remote else _LOCAL_GRACE_FACTOR)
        deadline = time.monotonic() + params.timeout + grace
        with self._exchange(params.timeout):
            self._child.send([request, *tensors], deadline)
            violations, seconds = self._reply(deadline)
            output = np.frombuffer(self._child.receive(size, deadline), dtype).reshape(params.shapes.output)
        if params.kernel:
            echo(self._child)
        faults = (
            out_of_bounds(verb, name, side, int(far))
            for verb, name, side, far in map(str.split, violations.splitlines())
        )
        return Run(output, seconds, tuple(faults))

    @property
    def alive(self) -> bool:
        return self._child.alive

    def close(self) -> None:
        self._child.close()
