"""Layers whose tensors most runtimes keep under one scale and one offset."""

from collections.abc import Callable, Mapping

from graph_validate.core.dtypes import CODE_TYPES
from graph_validate.core.tensors import Layer, Quant, TensorSpec
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import USUAL_SPANS, with_offsets, with_scale
from graph_validate.verify.trial import Trial, Variants, mistake

UNLIKE_RATIOS = 0.6, 0.85  # of one tensor's scale to another's
SHARED = "A scale or an offset that you give for one tensor holds for those that you give none."
OWN_SCALES = "a scale and an offset of its own for each tensor"


def following(specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """Copy the first scale and the first offset that are given to the quantised tensors that lack one."""
    scale = next((spec.scale for spec in specs.values() if spec.scale), None)
    offset = next((spec.offset for spec in specs.values() if spec.offset is not None), None)
    return {
        role: spec._replace(
            quant=spec.quant and Quant(spec.scale or scale, offset if spec.offset is None else spec.offset)
        )
        for role, spec in specs.items()
    }


def with_shared_scale(draw: Draw) -> Draw:
    """Choose one scale and one offset for all the tensors that still lack them."""
    if not draw.layer.quantised:
        return draw
    leader = "input" if draw.real_range("input") else "output"
    draw = with_scale(with_offsets(draw, [leader]), leader, draw.rng.uniform(*USUAL_SPANS))
    for role, spec in following({leader: draw.layer.spec(leader), **draw.layer.specs}).items():
        draw = draw.with_quant(role, scale=spec.scale, offset=spec.offset)
    return draw


def _leaves_a_choice(layer: Layer) -> bool:
    return layer.input.scale is None or layer.input.offset is None


def rescaled(usual: Callable[[Draw], Drawn]) -> Pass:
    """Return a pass of the `usual` data, with each tensor's own scale and offset. Which is coarser alternates."""

    def draw_run(draw: Draw) -> Drawn:
        draw, span = with_offsets(draw, draw.layer.specs), draw.rng.uniform(*USUAL_SPANS)
        for role in reversed(draw.layer.specs):
            draw = with_scale(draw, role, span)
            span *= draw.rng.uniform(*UNLIKE_RATIOS) ** (1 if draw.repeat % 2 else -1)
        return usual(draw)

    return Pass("rescaled", draw_run, CODE_TYPES, special=(OWN_SCALES,) * 2, applies=_leaves_a_choice)


@mistake("not-rescaled", lambda layer: layer.quantised)
def not_rescaled(trial: Trial) -> Variants:
    own, advice = trial.layer.input, " (if the kernel takes only that, give scale and offset, which then hold for all)"
    changed = trial
    for role in trial.layer.specs:
        changed = changed.with_quant(role, scale=own.scale, offset=own.offset)
    yield f"all tensors are taken to have the input's scale and offset{advice}", changed
    yield f"the output keeps the input's scale{advice}", trial.with_quant("output", scale=own.scale)
