from collections.abc import Mapping
from typing import Any, NamedTuple

from graph_validate.core.dtypes import Array


class Operator(NamedTuple):
    """One operator of a model: a case, or the reason why it is none."""

    number: int
    layer: str
    activation: str  # LiteRT's name for the fused one
    refusal: str | None = None
    keys: Mapping[str, Any] = {}
    tensors: Mapping[str, Array] = {}
    origin: int | str = ""  # the operator that made its input, or else the name of the model's input

    @property
    def name(self) -> str:
        return f"{self.number}:{self.layer}"
