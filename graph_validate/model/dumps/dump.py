from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Dump(NamedTuple):
    """The tensors of one inference. Each is given by a spec, which is FILE[:NAME]."""

    label: str
    specs: Mapping[str, str]  # by the tensor's key
    strays: Sequence[str] = ()  # the names in it that match no tensor of the model
    is_log: bool = False  # it is a log of Arm NN, which records every layer, and may merge a tensor's axes
    unactivated: Mapping[int, str] = {}  # by operator: its output before the fused activation
    of_library: bool = False  # --whole made it, and not the user
