"""What the result of a user's C function means: success, a case that it declines, or an error."""

from collections.abc import Sequence
from typing import NamedTuple

from graph_validate.core.errors import InputError, TargetError, excerpt
from graph_validate.devices.signature import Parameter
from graph_validate.targets.base import refuse_if

RESULT_PREFIXES = "returns:", "unsupported:"  # of the items of kernel-args that pass nothing
RESULTS = "int", "bool", "void"
DECLINES = 77  # the status by which automake and Meson skip a test
_INT_VALUES = 2**32


class Status(NamedTuple):
    returns: str | None  # one of RESULTS, or None while that is not known
    unsupported: frozenset[int]

    @classmethod
    def of(cls, items: Sequence[str]) -> "Status":
        """Parse the returns: and unsupported: items of kernel-args. Raises InputError."""
        stated, unsupported = set[str](), set[int]()
        for item in items:
            prefix, _, value = item.partition(":")
            try:
                if prefix == "unsupported":
                    unsupported.add(int(value, 0) % _INT_VALUES)
                elif value in RESULTS:
                    stated.add(value)
                else:
                    raise ValueError(value)
            except ValueError:
                wanted = "a whole number" if prefix == "unsupported" else f"one of {', '.join(RESULTS)}"
                raise InputError(f"kernel-args has the item {excerpt(item)}, but {prefix}: takes {wanted}.") from None
        if len(stated) > 1:
            raise InputError(f"kernel-args has both returns:{' and returns:'.join(sorted(stated))}. Give one.")
        return cls(next(iter(stated), None), frozenset(unsupported))

    def completed(self, function: str, result: Parameter | None, is_usual: bool) -> "Status":
        """Return this status with `returns` filled in. Raises InputError.

        `result` is the return type that the debug information gives.
        """
        if result:
            found = "bool" if result.spelled == "bool" else "int" if result.kind == "whole" else "void"
        elif self.returns or self.unsupported or is_usual:
            found = "int"
        else:
            raise InputError(
                f"{function} has no debug information, so we cannot tell whether it returns a status. "
                "Add returns:int, returns:bool or returns:void to --kernel-args, or build it from C with -g."
            )
        returns = self.returns or found
        if returns == "void" and self.unsupported:
            raise InputError(f"{function} returns no status, so the item unsupported: would be ignored. Drop it.")
        if returns == "int" and 0 in self.unsupported:
            raise InputError("kernel-args has unsupported:0, but 0 is the status of success. Is it returns:bool?")
        return self._replace(returns=returns)

    def check(self, returned: int | None) -> None:
        """Raise UnsupportedError if the returned value declines the case, or TargetError if it is an error."""
        if returned is None or self.returns == "void":
            return
        if self.returns == "bool":
            returned &= 0xFF  # the rest of the register may hold anything
        succeeded = returned != 0 if self.returns == "bool" else returned == 0
        if succeeded:
            return
        shown = "false" if self.returns == "bool" else returned
        declines = returned == DECLINES or returned % _INT_VALUES in self.unsupported
        refuse_if(declines, f"The kernel returned {shown}, which declines the case.")
        raise TargetError(
            f"The kernel returned {shown}, which is an error. If it means that the kernel does not take this case, "
            f'return gv_decline("why") or add unsupported:{returned} to --kernel-args. '
            "If it is no status, add returns:void."
        )
