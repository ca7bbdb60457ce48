"""A PyTorch function or module as a formula. PyTorch's own exporter makes an ONNX model of it, once for each shape."""

import copy
import inspect
import io
import logging
import os
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from functools import lru_cache, wraps
from itertools import accumulate, pairwise
from types import FunctionType
from typing import Any

from graph_validate.core.dtypes import Shape, numpy_dtype
from graph_validate.core.errors import InputError, did_you_mean
from graph_validate.formulas.declaration import OPERAND_TYPES, Formula, Operand, as_operand, checked
from graph_validate.formulas.graph import Line, is_users
from graph_validate.formulas.stand_in import StandIn
from graph_validate.model.network import Network
from graph_validate.targets.library import require

torch, _ = (require(name, "torch") for name in ("torch", "onnx"))  # before the reader asks for another extra

from graph_validate.model.as_formula import identifier, outputs_of, with_domain  # noqa: E402
from graph_validate.model.onnx.reader import read  # noqa: E402

OPSET = 23  # the first opset with attention and all the norms as operators, which are then not taken apart
STATISTICS = "running_mean", "running_var"
Inputs = tuple[tuple[str, Shape, str | None], ...]


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _users_line(stack: str) -> Line | None:
    """Return the innermost line of the user's own code in a stack that Python has printed."""
    lines = [Line(path, int(number)) for path, number in re.findall(r'File "(.*)", line (\d+)', stack)]
    own = (line for line in reversed(lines) if is_users(line.source) and os.path.isfile(line.source))
    return next((line for line in own if not line.source.startswith(torch.__path__[0] + os.sep)), None)


def _refusal(error: BaseException) -> InputError:
    """Return a short error with the user's line, since PyTorch's own messages run to pages."""
    line = _users_line("".join(traceback.format_tb(error.__traceback__)))
    while error.__cause__:
        error = error.__cause__
        for frame, _ in traceback.walk_tb(error.__traceback__):  # a step that has no ONNX operator still has its line
            line = line or _users_line(getattr(frame.f_locals.get("node"), "stack_trace", None) or "")
    said = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    if "DataDependent" in type(error).__name__:
        said = "It branches on data, or needs a tensor's value as a number. Write torch.where(condition, a, b)"
    return InputError(f"{line}\n  {said}" if line else said)


def _named_forward(function: Any) -> Any:
    """Return a copy of the function named `forward`, since the exporter records lines only in those."""
    if not isinstance(function, FunctionType):
        return function
    code = function.__code__.replace(co_name="forward")
    renamed = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    renamed.__kwdefaults__ = function.__kwdefaults__
    return renamed


def _split_as_slices(x: Any, sizes: int | list[int], dim: int = 0) -> list[Any]:
    """Export a split as slices. The exporter would make a sequence of it, which is no tensor."""
    length, operators = x.shape[dim], require("onnxscript", "torch").opset18
    ends = [*range(0, length, sizes), length] if isinstance(sizes, int) else [0, *accumulate(sizes)]
    return [operators.Slice(x, [start], [end], [dim]) for start, end in pairwise(ends)]


@lru_cache(maxsize=16)
def _exported(
    function: Callable[..., Any], inputs: Inputs, keywords: tuple[tuple[str, Any], ...]
) -> tuple[Network, dict[int, Line]]:
    """Export the function on empty tensors, and return its network and the user's line for each operator.

    The exporter's optimiser is off, since it would fold and fuse.
    """

    def forward(_: Any, *tensors: Any) -> Any:
        return _named_forward(function)(
            **{name: each.clone() for (name, *_), each in zip(inputs, tensors, strict=True)}, **dict(keywords)
        )

    require("onnxscript", "torch")
    examples = tuple(
        torch.empty(shape, dtype=getattr(torch, numpy_dtype(own or "f32").name)) for _, shape, own in inputs
    )
    aten = torch.ops.aten
    splits = dict.fromkeys(
        (aten.split.Tensor, aten.unsafe_split.Tensor, aten.split_with_sizes.default), _split_as_slices
    )
    try:
        with _quietly():
            program = torch.export.export(type("Formula", (torch.nn.Module,), {"forward": forward})(), examples)
            model = torch.onnx.export(
                program, opset_version=OPSET, optimize=False, verbose=False, custom_translation_table=splits
            ).model_proto
    except Exception as error:  # PyTorch's errors have no common base
        raise _refusal(error) from None
    if not model.graph.output:
        raise InputError("It returns no tensor")
    stacks = (" ".join(each.value for each in node.metadata_props) for node in model.graph.node)
    lines = {index: line for index, stack in enumerate(stacks) if (line := _users_line(stack))}
    return read("PyTorch's export", model), lines


def traceable(function: Any, operands: Mapping[str, Operand]) -> Callable[..., Any]:
    """Wrap a PyTorch function so that it takes stand-ins as well as PyTorch's tensors."""

    @wraps(function)
    def either(*arguments: Any, **keys: Any) -> Any:
        if not any(isinstance(each, StandIn) for each in (*arguments, *keys.values())):
            return function(*arguments, **keys)
        keys |= dict(zip(inspect.signature(function).parameters, arguments, strict=False))
        given = {name: keys.pop(name) for name in operands}
        inputs = tuple((name, given[name].shape, each.type) for name, each in operands.items())
        results = outputs_of(*_exported(function, inputs, tuple(keys.items())), operands, **given)
        return results if len(results) > 1 else results[0]

    return either


def _operand_like(name: str, example: Any) -> Operand:
    if isinstance(example, Operand):
        return example
    if not isinstance(example, torch.Tensor):
        raise InputError(f"The example of {name} must be a tensor, an operand(...), a number or text.")
    data_type = None if example.is_floating_point() else str(example.dtype).removeprefix("torch.")
    if data_type not in (None, *OPERAND_TYPES):
        raise InputError(f"The type of {name} must be a float or one of {', '.join(OPERAND_TYPES)}, not {data_type}.")
    return Operand(" ".join(map(str, example.shape)), data_type, low=0 if name.endswith("running_var") else None)


def module_formula(module: Any, outputs: tuple[str, ...], /, *examples: Any, **keys: Any) -> Formula:
    """Return the module as a formula. A key may name a parameter or buffer, to set its domain or make it an operand."""
    title, signature = type(module).__name__, inspect.signature(module.forward)
    taken = set(signature.parameters)
    state = dict((*module.named_parameters(), *module.named_buffers()))
    paths = {identifier(path, taken): path for path in state}
    declared = {name: keys.pop(name) for name in paths if name in keys}
    try:
        bound = signature.bind(*examples, **keys)
    except TypeError as error:
        advice = "".join(did_you_mean(name, taken) for name in keys.keys() - taken)
        raise InputError(f"The examples do not fit {title}.forward{signature}: {error}.{advice}") from None
    # Other buffers and whole numbers, such as masks and tables, mean something only with the values that they have.
    drawn = {
        name: state[path]
        for name, path in paths.items()
        if state[path].is_floating_point()
        and (isinstance(state[path], torch.nn.Parameter) or path.endswith(STATISTICS))
    }
    declared = {name: as_operand(each) for name, each in declared.items()}
    given = {name: each for name, each in (bound.arguments | drawn | declared).items() if each is not None}
    keywords = {name: each for name, each in given.items() if isinstance(each, int | float | str)}
    operands = {name: _operand_like(name, each) for name, each in given.items() if name not in keywords}
    own = copy.deepcopy(module).eval().to("cpu", torch.float32)

    def run(**values: Any) -> Any:
        weights = {path: values.pop(name) for name, path in paths.items() if name in values}
        call = inspect.BoundArguments(signature, bound.arguments | values)
        return torch.func.functional_call(own, weights, call.args, call.kwargs)

    files = (os.path.abspath(inspect.getfile(inspect.unwrap(module.forward))),)
    result = checked(Formula(traceable(run, operands), title, operands, outputs or ("output",), keywords, files=files))
    if unbounded := [name for name, each in operands.items() if each.type in ("int32", "int64") and each.high is None]:
        if result.sizes:
            raise InputError(f"{title} has open sizes, so give {unbounded[0]} as operand(..., low=0, high=...).")
        inputs = tuple((name, each.sizes({}), each.type) for name, each in operands.items())
        network, _ = _exported(run, inputs, tuple(keywords.items()))
        for name, key in zip(list(operands), network.inputs, strict=True):
            if name in unbounded:
                operands[name] = with_domain(network, key, name, operands[name], {})
    return result
