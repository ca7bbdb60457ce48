"""Start a driver, and find out with a first kernel how its buffers can be guarded."""

from pathlib import Path

import numpy as np

from graph_validate.devices.child import SETUP_SECONDS
from graph_validate.devices.launch import Poison, Sources, Unit
from graph_validate.devices.opencl.driver import CPU, Driver, Handle
from graph_validate.devices.opencl.pages import place
from graph_validate.devices.opencl.programs import built_kernels

_SOURCES = Sources((Unit(str(Path(__file__).parents[1] / "src/start.cl")),))


def first_kernel(driver: Driver) -> Handle:
    return built_kernels(driver, _SOURCES)["increment"]


def try_out(driver: Driver, kernel: Handle) -> None:
    """Run the first kernel, and set `works_in_place`.

    A driver that dies at its first launch must do so here, where no user's kernel gets the blame.
    """

    def run_on(buffer: Handle) -> None:
        driver.set_arguments(kernel, [buffer])
        driver.wait(driver.launch(kernel, (1,), (1,), SETUP_SECONDS), SETUP_SECONDS)

    if driver.traits.is_oclgrind or not driver.traits.kind & CPU:
        run_on(driver.buffer(1, np.zeros(1, np.uint8)))
        return
    # OpenCL lets a driver work on a copy of our memory, as those on top of Vulkan do. Guard pages would see nothing.
    buffer = driver.buffer_at(address := place(driver, 0, 1, Poison(0, False)), 1)
    seen = []
    for value in (1, 3):
        driver.call("memset", address, value, 1)
        run_on(buffer)
        seen.append(driver.fetch(1, "memcpy", address, 1)[0])
    driver.works_in_place = seen == [2, 4]
