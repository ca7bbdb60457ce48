"""What the targets share to run a formula's steps. A single layer is a program of one step."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from graph_validate.core.errors import KernelError, UnsupportedError
from graph_validate.core.tensors import MAX_RANK, Layer, Program, Step, Tensors
from graph_validate.targets.base import refuse_if


def program_for(layer: Layer) -> Program:
    alone = Step(layer, {role: role for role in layer.inputs}, "output")
    return layer.program or Program((alone,), {}, {"output": "output"})


@contextmanager
def naming(step: Step) -> Iterator[None]:
    """Add to a refusal or a crash which step of a formula it is about."""
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"{error}{step.mention}") from None
    except KernelError as error:
        raise KernelError(error.code, error.message + step.mention) from None


def check_step(layer: Layer) -> None:
    refuse_if(not layer.outputs, f"The built-in targets have no {layer.operator}.")
    for spec in layer.specs.values():
        refuse_if(len(spec.shape) > MAX_RANK, f"Targets take {MAX_RANK} axes at most, not the shape {spec.shape}.")
        refuse_if(not spec.size, f"Targets take no empty tensor, such as one of shape {spec.shape}.")


def operands_of(step: Step, known: Tensors) -> Tensors:
    """Return the step's operands by role. Zeros stand for a tensor not yet known, and suffice to prepare the step."""
    return {
        role: known[name].reshape(spec.shape)
        if (name := step.sources[role]) in known
        else np.zeros(spec.shape, spec.dtype)
        for role, spec in step.layer.inputs.items()
    }


def listed(kernels: Iterable[str]) -> str:
    """Return the kernels' names as the report shows them."""
    names = list(kernels)
    return names[0] if len(names) == 1 else f"{len(names)} steps: {', '.join(dict.fromkeys(names))}"
