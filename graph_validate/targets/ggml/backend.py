"""The ggml backend, as the host process runs it. A formula is one graph, so that a back end may fuse its steps."""

import ctypes
import time
from contextlib import ExitStack

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors, plain_spec
from graph_validate.devices.launch import Poison, Run, as_bytes
from graph_validate.targets.base import Backend, StandAlone, lowering, refuse_if
from graph_validate.targets.ggml.graph import Graph, Tensor, type_number
from graph_validate.targets.ggml.library import Library
from graph_validate.targets.ggml.lowerings import LOWERINGS, STEPS
from graph_validate.targets.ggml.script import SCRIPT
from graph_validate.targets.library import thread_count
from graph_validate.targets.steps import check_step, naming, program_for

COMPILE_SECONDS = 120  # a back end for a GPU builds its kernels in a layer's first run
VIEWS = "RESHAPE", "VIEW", "PERMUTE"


class GgmlBackend(Backend):
    poisons = True

    def __init__(self, device: str | None) -> None:
        self._library = library = Library()
        self._call, self._name, self._held = library.call, library.device_name(device), ExitStack()
        self._device = library.devices()[self._name]
        self._backend = self._call("backend_dev_init", self._device, None)
        described = library.text("backend_dev_description", self._device).strip()
        if not self._backend:
            raise TargetError(f"ggml cannot start {self._name}, {described}.")
        self.description = f"{self._name}, {described} (ggml {library.text('version')})"
        self.first_run_seconds = 0 if self._name == "CPU" else COMPILE_SECONDS

    def device_names(self) -> list[str]:
        return list(self._library.devices())

    def _build(self, params: ExampleParams) -> Graph:
        layer, program = params.layer, program_for(params.layer)
        graph = Graph(self._library, len(program.steps) + len(layer.inputs))
        self._held.callback(self._call, "free", graph.context)
        self._inputs = {role: graph.new(spec) for role, spec in layer.inputs.items()}
        tensors: dict[str, Tensor] = dict(self._inputs)
        for step in program.steps:
            with naming(step):
                check_step(step.layer)
                lower = lowering(STEPS if layer.program else LOWERINGS, params._replace(layer=step.layer), mixes=True)
                for role, name in step.sources.items():
                    if name not in tensors:
                        tensors[name] = graph.constant(
                            program.constants[name].reshape(-1), step.layer.inputs[role].type
                        )
                type_number(step.layer.output.type)
                made = lower(graph, step.layer, {role: tensors[name] for role, name in step.sources.items()})
            tensors |= zip(layer.outputs, made, strict=True) if isinstance(made, tuple) else [(step.name, made)]
        self._outputs = {name: tensors[program.results.get(name, name)] for name in layer.outputs}
        for tensor in self._outputs.values():
            graph.call("set_output", tensor)
            graph.call("build_forward_expand", graph.handle, tensor)
        return graph

    def _operators(self) -> list[str]:
        """Return the graph's operators, without views. Refuse any that ggml would give to another back end."""
        graph, names = self._graph.handle, []
        for at in range(self._call("graph_n_nodes", graph, returns=ctypes.c_int)):
            names.append(self._library.text("op_desc", node := self._call("graph_node", graph, at)))
            is_supported = self._call("backend_dev_supports_op", self._device, node, returns=ctypes.c_bool)
            refuse_if(not is_supported, f"{self._name} leaves this {names[-1]} to another back end.")
        return [name for name in names if name not in VIEWS]

    def _set_threads(self, threads: int) -> None:
        registry = self._call("backend_dev_backend_reg", self._device)
        if address := self._call("backend_reg_get_proc_address", registry, b"ggml_backend_set_n_threads").value:
            ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)(address)(self._backend, threads)

    def _write(self, tensor: Tensor, values: Array) -> None:
        content = as_bytes(values)
        self._call("backend_tensor_set", tensor, content.ctypes, 0, content.size)

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._held.close()
        self._params, self._graph = params, self._build(params)
        operators = self._operators()
        if not (buffer := self._call("backend_alloc_ctx_tensors", self._graph.context, self._backend)):
            raise TargetError(f"{self.description} has no room for the tensors.")
        self._held.callback(self._call, "backend_buffer_free", buffer)
        for tensor, values in (
            *self._graph.constants,
            *((self._inputs[role], each) for role, each in operands.items()),
        ):
            self._write(tensor, values)
        self._set_threads(thread_count(params.run.threads))
        return Ran(params.run.target, self.description, ", ".join(dict.fromkeys(operators)))

    def stand_alone(self, params: ExampleParams, tensors: Tensors) -> StandAlone:
        """Return the case as a StandAlone, whose model is the calls that build the graph."""
        self._held.close()
        graph, specs = self._build(params), params.layer.outputs
        sources = {role: (tensor, tensors[role]) for role, tensor in self._inputs.items()}
        sources |= {f"constant-{at}": constant for at, constant in enumerate(graph.constants)}
        inputs = (f"{name!r}: {graph.name(tensor)}" for name, (tensor, _) in sources.items())
        outputs = (f"({graph.name(self._outputs[name])}, '{spec.dtype}', {spec.size})" for name, spec in specs.items())
        ends = f"graph = {graph.name(graph.handle)}", f"inputs = {{{', '.join(inputs)}}}"
        model = "\n".join((*graph.lines, *ends, f"outputs = [{', '.join(outputs)}]\n"))
        feeds = {name: np.ascontiguousarray(values) for name, (_, values) in sources.items()}
        threads = thread_count(params.run.threads)
        code = SCRIPT.format(path=self._library.path, device=self._name, threads=threads, size=graph.size)
        results = {name: (at, plain_spec(spec.shape, spec.type)) for at, (name, spec) in enumerate(specs.items())}
        return StandAlone("graph.py", model.encode(), feeds, code, results)

    def _compute(self) -> float:
        start = time.perf_counter()
        if status := self._call("backend_graph_compute", self._backend, self._graph.handle, returns=ctypes.c_int):
            raise TargetError(f"{self.description} ended the graph with status {status}.")
        return time.perf_counter() - start

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        specs = self._params.layer.outputs
        outputs = {name: np.full(spec.nbytes, poison.fill, np.uint8) for name, spec in specs.items()}
        for name, values in {**(feed or {}), **outputs}.items():
            self._write((self._inputs | self._outputs)[name], values)
        seconds = self._compute()
        if self.first_run_seconds and seconds > self._params.run.timeout:  # the time may have included a compile
            seconds = self._compute()
        for name, content in outputs.items():
            self._call("backend_tensor_get", self._outputs[name], content.ctypes, 0, content.size)
        return Run({name: outputs[name].view(spec.dtype).reshape(spec.shape) for name, spec in specs.items()}, seconds)


open_backend = GgmlBackend
