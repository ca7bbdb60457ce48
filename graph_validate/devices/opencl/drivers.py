"""Find the OpenCL devices, and pick one."""

import os

from graph_validate.core.errors import TargetError
from graph_validate.devices.child import SCRATCH_VARIABLE
from graph_validate.devices.opencl import bundled_pocl

# These are read when the driver loads. Caches that we cannot check for damage are private to this process, and
# PoCL compiles a kernel once, when it is built, and not again for each work-group size.
os.environ["POCL_CACHE_DIR"] = os.path.join(os.environ[SCRATCH_VARIABLE], "pocl")
os.environ["PYOPENCL_NO_CACHE"] = "1"
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# Unpinned, PoCL's threads often wake up on one core. It pins thread i to core i, which suits only "all cores".
if hasattr(os, "sched_getaffinity"):
    _threads = int(os.environ.get("POCL_MAX_PTHREAD_COUNT") or os.cpu_count() or 0)
    if _threads == len(os.sched_getaffinity(0)) == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")

import pyopencl as cl

__all__ = ["all_devices", "cl", "describe", "pick_device"]


def all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    devices: list[cl.Device] = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue  # a driver without its hardware
    if not devices:
        raise TargetError(
            "No OpenCL device was found. Install your GPU's OpenCL driver, or PoCL for the processor "
            "(Debian: apt-get install pocl-opencl-icd)."
        )
    for device in devices:
        if device.driver_version == bundled_pocl.VERSION and device.version.endswith("-generic"):
            bundled_pocl.name_the_processor(device.int_ptr)
    return devices


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()}, driver {device.driver_version.strip()})"


def pick_device(wanted: str | None) -> cl.Device:
    devices = all_devices()
    if wanted is None:
        return next((device for device in devices if device.type & cl.device_type.GPU), devices[0])
    for index, device in enumerate(devices):
        if wanted == str(index) if wanted.isdigit() and len(wanted) < 3 else wanted.lower() in describe(device).lower():
            return device
    listing = "; ".join(f"{index}: {describe(device)}" for index, device in enumerate(devices))
    raise TargetError(f"No OpenCL device matches {wanted!r}. Give --device an index or a part of a name: {listing}.")
