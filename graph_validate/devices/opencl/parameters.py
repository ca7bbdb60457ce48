"""What an OpenCL kernel takes."""

import re
from functools import cache

from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.devices.child import SETUP_SECONDS
from graph_validate.devices.launch import Sources
from graph_validate.devices.opencl.driver import Driver, Handle
from graph_validate.devices.opencl.programs import built_kernels
from graph_validate.devices.signature import Parameter

_LOCAL, _PRIVATE = 0x119C, 0x119E  # address qualifiers
_NUMBER_BYTES = {"char": 1, "short": 2, "int": 4, "long": 8, "half": 2, "float": 4, "double": 8}
_PROBE_BYTES = 16
# A driver gives only a typedef's name. Its size, its lanes and the bytes of its 1 say the rest.
_PROBE = """
__kernel void gv_probe(__global uchar *gv_out) {{
    {0} gv_one = ({0})(1);
    gv_out[0] = sizeof({0}), gv_out[1] = vec_step({0});
    for (int gv_at = 0; gv_at < sizeof({0}) && gv_at < 8; gv_at++) gv_out[2 + gv_at] = ((uchar *)&gv_one)[gv_at];
}}"""


def _number(name: str, spelled: str) -> Parameter | None:
    number = re.fullmatch(rf"(u|unsigned )?({'|'.join(_NUMBER_BYTES)})(\d*)", spelled)
    if number is None:
        return None
    kind = "real" if number[2] in ("half", "float", "double") else "whole"
    return Parameter(name, kind, _NUMBER_BYTES[number[2]], spelled, int(number[3] or 1), signed=not number[1])


def _probed(driver: Driver, sources: Sources, name: str, spelled: str) -> Parameter:
    try:
        probe = built_kernels(driver, sources, _PROBE.format(spelled))["gv_probe"]
    except (TargetError, UnsupportedError):  # it is a struct
        return Parameter(name, "unknown", spelled=spelled)
    driver.set_arguments(probe, [answer := driver.buffer(_PROBE_BYTES)])
    driver.wait(driver.launch(probe, (1,), (1,), SETUP_SECONDS), SETUP_SECONDS)
    size, lanes, lowest = map(int, driver.read(answer, 0, _PROBE_BYTES)[:3])
    return Parameter(name, "whole" if lowest == 1 else "real", size // lanes, spelled, lanes, signed=None)


def _parameter(driver: Driver, sources: Sources, name: str, spelled: str, space: int) -> Parameter:
    if special := re.fullmatch(r"(image|sampler)\w*_t", spelled):
        return Parameter(name, special[1], spelled=spelled)
    if space == _LOCAL:
        return Parameter(name, "local", spelled=f"__local {spelled}")
    if space != _PRIVATE:
        return Parameter(name, "pointer", spelled=spelled, target=_number("", spelled.rstrip("* ")))
    return _number(name, spelled) or _probed(driver, sources, name, spelled)


@cache
def parameters_of(driver: Driver, sources: Sources, kernel: Handle) -> tuple[Parameter, ...]:
    return tuple(_parameter(driver, sources, *each) for each in driver.declared(kernel))
