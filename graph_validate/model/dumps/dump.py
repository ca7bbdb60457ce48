from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Dump(NamedTuple):
    """The tensors of one inference. Each is a FILE[:NAME]."""

    label: str
    specs: Mapping[str, str]  # by the tensor's key
    strays: Sequence[str] = ()  # the names in it that are of no tensor
    is_log: bool = False  # of Arm NN, which records every layer, and may merge a tensor's axes
    unactivated: Mapping[int, str] = {}  # by operator: its output before the fused activation
    of_library: bool = False  # --whole made it, and not the user
