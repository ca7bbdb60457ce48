"""Where cases run: here, in worker processes, or on a Dask cluster. Each way calls `run_job` once for each case."""

import queue
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from graph_validate.core.errors import InputError, TargetError, install_hint
from graph_validate.core.params import Case
from graph_validate.core.tensors import Tensors
from graph_validate.devices.child import Child, ChildEndedError, ending, python_command
from graph_validate.graph import Graph
from graph_validate.report.result import Result
from graph_validate.suite.entry import Entry
from graph_validate.suite.in_model import InModel, placed, second_look
from graph_validate.verify.passes import PassData

if TYPE_CHECKING:
    from concurrent.futures import Future

CONNECT_SECONDS = 20
WORKER_WAIT_SECONDS = 120
CASES_AHEAD = 8  # for each worker: enough to ride out one slow case, and few enough to keep memory flat
BYTES_AHEAD = 256 * 2**20


class Job(NamedTuple):
    case: Case
    keep_failure: bool  # send back the data of the failing run, for --save
    reproduce: str | None = None
    in_model: InModel | None = None


class Done(NamedTuple):
    result: Result
    failing_data: PassData | None = None
    failing_outputs: Tensors | None = None


def not_run(job: Job, message: str, verdict: str = "error") -> Done:
    graph = Graph(job.case)
    graph.tally.stop(verdict, message)
    return Done(graph.result())


def run_job(job: Job) -> Done:
    try:
        graph = Graph(job.case).run()
    except InputError as error:  # on a worker of a farm, where a target's file may be missing
        return not_run(job, str(error))
    result, tally = second_look(graph, job.in_model.inputs) if job.in_model else graph.result(), graph.tally
    return Done(result, tally.failing_data, dict(tally.failing_outputs)) if job.keep_failure else Done(result)


def in_context(result: Result, origin: Entry | Job) -> Result:
    result = replace(result, reproduce=origin.reproduce or result.reproduce)
    return placed(result, origin.in_model) if origin.in_model else result


def result_of(entry: Entry) -> Result:
    if entry.settled is not None:
        return in_context(entry.settled, entry)
    return in_context(run_job(Job(entry.load(), False, in_model=entry.in_model)).result, entry)


class Executor:
    """Runs the cases here, one after the other."""

    def run(self, jobs: Iterable[Job | Done]) -> Iterator[tuple[Job | None, Done]]:
        """Yield each job with its result, in the order of `jobs`. A Done among them passes through."""
        for job in jobs:
            yield (None, job) if isinstance(job, Done) else (job, run_job(job))

    def stop(self) -> Iterator[tuple[Job | None, Done]]:
        """End all work at once, and give the cases that had finished but were waiting for their turn."""
        return iter(())


class _Pending(Protocol):
    def done(self) -> bool: ...


class _Parallel(Executor):
    def __init__(self) -> None:
        self._waiting: deque[tuple[Job | Done, Any]] = deque()

    def _workers(self) -> int:
        raise NotImplementedError

    def _submit(self, job: Job) -> _Pending:
        raise NotImplementedError

    def _collect(self, job: Job, pending: Any) -> Done:
        raise NotImplementedError

    def _shut_down(self) -> None:
        raise NotImplementedError

    def _next(self) -> tuple[Job | None, Done]:
        job, pending = self._waiting[0]
        finished = (None, job) if isinstance(job, Done) else (job, self._collect(job, pending))
        self._waiting.popleft()
        return finished

    def _bytes_waiting(self) -> int:
        return sum(
            array.nbytes for job, _ in self._waiting if isinstance(job, Job) for array in job.case.files.values()
        )

    def run(self, jobs: Iterable[Job | Done]) -> Iterator[tuple[Job | None, Done]]:
        for job in jobs:
            self._waiting.append((job, None if isinstance(job, Done) else self._submit(job)))
            workers = self._workers()
            while len(self._waiting) > workers * (1 if self._bytes_waiting() > BYTES_AHEAD else CASES_AHEAD):
                yield self._next()
        while self._waiting:
            yield self._next()

    def stop(self) -> Iterator[tuple[Job | None, Done]]:
        ready = [(job, pending) for job, pending in self._waiting if pending and pending.done()]
        finished = [(job, self._collect(job, pending)) for job, pending in ready if isinstance(job, Job)]
        self._waiting.clear()
        self._shut_down()
        return iter(finished)


class Processes(_Parallel):
    def __init__(self, count: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        super().__init__()
        self._count, self._stopping = count, False
        self._threads = ThreadPoolExecutor(count)  # each thread only waits for one worker process
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        self._children: list[Child] = []

    def _workers(self) -> int:
        return self._count

    def _call(self, job: Job) -> Done:
        try:
            child = self._idle.get_nowait()
        except queue.Empty:
            child = Child(python_command("graph_validate.suite.worker"), {"OPENBLAS_NUM_THREADS": "1"})
            self._children.append(child)
        if self._stopping:
            child.kill()
        try:
            done: Done = child.call(job, float("inf"))  # each kernel run has its own deadline, inside the worker
        except ChildEndedError:
            return not_run(job, f"The worker process {ending(child.status())}. {child.new_output().strip()}".strip())
        child.echo()
        self._idle.put(child)
        return done

    def _submit(self, job: Job) -> "Future[Done]":
        return self._threads.submit(self._call, job)

    def _collect(self, job: Job, pending: "Future[Done]") -> Done:
        try:
            return pending.result()
        except OSError as error:
            return not_run(job, f"A worker process could not be started: {error}. Use fewer --jobs.")

    def _shut_down(self) -> None:
        self._stopping = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill()
        self._threads.shutdown()
        for child in self._children:
            child.close()


class Cluster(_Parallel):
    """Dask runs the cases of a lost worker again elsewhere; each case is still collected once."""

    def __init__(self, address: str) -> None:
        super().__init__()
        try:
            from distributed import Client
        except ImportError:
            raise TargetError(f"--scheduler needs Dask. {install_hint('dask')}") from None
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise InputError(f"--scheduler {address} is not an address such as tcp://host:8786: {error}") from None
        except OSError as error:
            raise TargetError(f"No Dask scheduler answers at {address}: {error}") from None
        self._threads, self._lost = 0, False

    def _workers(self) -> int:
        if not self._threads:
            self._threads = sum(self._client.nthreads().values())
        return max(self._threads, 1)

    def _submit(self, job: Job) -> Any:
        # In a closure, because Dask would take our named tuples apart in search of tasks.
        try:
            return None if self._lost else self._client.submit(lambda: run_job(job), pure=False)
        except Exception:  # Dask has no common base for "the scheduler is gone"
            self._lost = True
            return None

    def _collect(self, job: Job, pending: Any) -> Done:
        while pending is not None and (pending.done() or not self._lost):
            try:
                try:
                    done: Done = pending.result(timeout=WORKER_WAIT_SECONDS)
                except TimeoutError:
                    self._threads = sum(self._client.nthreads().values())
                    self._lost = not self._threads
                    continue
            except Exception as error:  # whatever the worker raised, or Dask's own account of its death
                self._lost = self._client.status != "running"
                return not_run(job, f"The cluster could not run this case: {type(error).__name__}: {error}")
            return done
        return not_run(job, "The cluster has no worker, or its scheduler is gone.")

    def _shut_down(self) -> None:
        self._client.close()
