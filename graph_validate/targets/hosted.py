"""Our side of a target that runs in a host process."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from graph_validate.core.errors import KernelError, LateCrashError, TargetEndedError, TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.devices.addresses import board_address
from graph_validate.devices.child import REMOTE_GRACE_FACTOR, SETUP_SECONDS, ChildEndedError, ending, transfer_allowance
from graph_validate.devices.launch import Poison, Run
from graph_validate.devices.scratch import lack_of_room, tells_of_no_room
from graph_validate.targets.base import Backend, Turn, null_hint
from graph_validate.targets.cl.early_start import start_host
from graph_validate.targets.table import PROGRAM, TARGETS, find_target
from graph_validate.targets.unstarted import why_unstarted


def _with_output_tail(error: Exception, target: str, said: str) -> Exception:
    """Return the error of an `exec:` program with its last output, `said`, and any reason why it did not start."""
    if isinstance(error, UnsupportedError):
        return UnsupportedError(f"{error}{said}")
    message = error.message if isinstance(error, KernelError) else str(error)
    if cause := why_unstarted(target, said, refused=isinstance(error, TargetError)):
        return TargetError(f"{cause} {message}{said}")
    return KernelError(error.code, message + said) if isinstance(error, KernelError) else TargetError(message + said)


class HostedBackend(Backend):
    def __init__(
        self, module: str, *arguments: object, environment: Mapping[str, str] | None = None, advice: str = ""
    ) -> None:
        """`module.open_backend(*arguments)` makes the backend. `advice` is the fix for a crash during set-up."""
        self._child, self._advice = start_host((module, *arguments), environment), advice
        self._batch: list[tuple[str, tuple[object, ...]]] | None = None  # the requests of `run_each`, sent at once
        self._batch_sent = False  # if so, the host has the next request already
        self._case_names: set[str] = set()  # of the first two cases that the process served
        try:
            self.poisons = self.set_up("open", module, *arguments)
        except BaseException:
            self.close()
            raise

    def _call(self, method: str, arguments: tuple[object, ...], seconds: float) -> Any:
        try:
            if self._batch_sent:
                reply = self._child.reply(seconds)
            else:
                self._batch_sent = self._batch is not None
                reply = self._child.call(self._batch or [(method, arguments)], seconds)
        except ChildEndedError:
            ended = ChildEndedError(ending(self._child.status()), self._child.output_tail())
            self.close()
            raise ended from None
        except BaseException:  # after a timeout or Ctrl-C, the next reply would answer the wrong request
            self.close()
            raise
        if isinstance(reply, Exception):
            if vars(reply).get("backend_died"):  # a driver does not recover within its process
                self._child.echo()
                self.close()
            raise reply
        return reply

    def set_up(self, method: str, *arguments: object) -> Any:
        try:
            return self._call(method, arguments, SETUP_SECONDS)
        except ChildEndedError as error:
            how, said = error.args
            cause = f"Before any kernel ran, the target's process {how}.{lack_of_room(said) or f' {self._advice}'}"
            raise TargetEndedError(cause.strip() + said) from None
        except TimeoutError:
            raise TargetEndedError(
                f"The target was not ready after {SETUP_SECONDS} s. {self._advice}".strip()
            ) from None

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._params, self._compiling = params, 0.0
        if len(self._case_names) < 2:
            self._case_names.add(params.labels.name)
        ran, self._compiling = self.set_up("prepare", params, operands, guard_front)
        return cast(Ran, ran)

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        try:
            return self._run(feed, poison)
        except KernelError as error:
            keys = self._params.run
            writes_here = find_target(keys.target).writes_at_launch and not board_address(keys.device)
            may_be_the_driver = writes_here and error.code == "crash" and "SIGSEGV" not in error.message
            if tells_of_no_room(error.message) or (may_be_the_driver and lack_of_room()):
                raise TargetError(
                    f"A file could not be written.{lack_of_room(error.message)} {error.message}"
                ) from None
            raise

    def _run(self, feed: Tensors | None, poison: Poison) -> Run:
        keys, size = self._params.run, sum(spec.nbytes for spec in self._params.layer.specs.values())
        is_remote = find_target(keys.target).kernels and board_address(keys.device)
        # The runner behind an adapter enforces the timeout itself, and may be behind a slow connection.
        local_grace = 2 if keys.adapter else 1
        grace = 1 + REMOTE_GRACE_FACTOR if "://" in (keys.device or "") else local_grace
        runs = 2 if self._compiling else 1  # a run that included a compile may be repeated to time it
        seconds = keys.timeout * runs + grace * transfer_allowance(size) + self._compiling
        self._compiling = 0
        try:
            run: Run = self._call("run", (feed, poison), seconds)
        except ChildEndedError as error:
            how, said = error.args
            hint = null_hint(self._params.layer) if keys.kernel else ""
            kind = LateCrashError if len(self._case_names) > 1 else KernelError
            raise kind("crash", f"The kernel crashed: its process {how}.{said}{hint}") from None
        except (KernelError, TargetError, UnsupportedError) as error:
            if find_target(keys.target) is not PROGRAM:
                raise
            raise _with_output_tail(error, keys.target, self._child.output_tail()) from None
        except TimeoutError:
            if is_remote:  # a board's runner would have reported its kernel's timeout long ago
                alternative = ", or the adapter hangs" if keys.adapter else ""
                raise TargetError(f"{keys.device} stopped answering{alternative}.") from None
            raise KernelError(
                "timeout", f"The kernel was still running at the timeout of {keys.timeout:g} s."
            ) from None
        finally:
            if (keys.kernel or keys.adapter or keys.target not in TARGETS) and self.alive:
                self._child.echo()  # what the user's code printed
        return run

    def run_each(self, turns: Sequence[Turn], poison: Poison) -> Iterator[list[Run]]:
        """Send all requests at once. Each keeps its own reply and deadline, so a crash is blamed on the right run."""
        self._batch = []
        for params, operands, feeds in turns:
            self._batch += [
                ("prepare", (params, operands, poison.guard_front)),
                *(("run", (feed, poison)) for feed in feeds),
            ]
        try:
            yield from super().run_each(turns, poison)
        except GeneratorExit:  # the replies that are left would answer the wrong requests
            self.close()
            raise
        finally:
            self._batch, self._batch_sent = None, False

    @property
    def alive(self) -> bool:
        return self._child.alive

    def outdated(self) -> bool:
        return False

    def close(self) -> None:
        self._child.close()
