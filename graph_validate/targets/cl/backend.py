"""The OpenCL backend, as the host process runs it."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from graph_validate.core.errors import TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.devices.addresses import board_address
from graph_validate.devices.launch import STRAY_FILLS, Launch, Poison, Run
from graph_validate.devices.opencl.driver import Driver
from graph_validate.devices.opencl.player import Player
from graph_validate.devices.opencl.start import first_kernel, try_out
from graph_validate.devices.scratch import lack_of_room
from graph_validate.targets.cl.lowerings import lower
from graph_validate.targets.launching import LaunchBackend
from graph_validate.targets.table import TARGETS

if TYPE_CHECKING:
    from graph_validate.targets.user.device import Device


def _driver_for(device: str | None) -> Driver:
    driver: Driver
    if address := board_address(device):
        from graph_validate.devices.boards import open_board
        from graph_validate.devices.opencl.remote import RemoteDriver

        driver, device = RemoteDriver(open_board(address)), address["device"]
    else:
        from graph_validate.devices.opencl.local import LocalDriver

        driver = LocalDriver()
    driver.choose(device)
    return driver


class OpenClBackend(LaunchBackend):
    def __init__(self, device: str | None) -> None:
        self._driver, self._started = _driver_for(device), False
        self._player: Player | None = None
        self.description = self._driver.description

    @property
    def alive(self) -> bool:
        return self._driver.alive

    def device_names(self) -> list[str]:
        return [each.description for each in self._driver.devices]

    def _working_driver(self) -> Driver:
        driver = self._driver
        if not self._started:
            with driver.translating("to start"):
                driver.start()
                try:
                    kernel = first_kernel(driver)
                except TargetError as error:
                    advice = "" if driver.place or lack_of_room() else TARGETS["cl"].advice
                    raise TargetError(f"{error}\n{advice}") from None
                try_out(driver, kernel)
            self._started = True
        return driver

    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        return lower(params, operands, self._driver.traits)

    def load(self, launch: Launch, guard_front: bool) -> None:
        self._player = None  # frees the last layer's buffers first
        self._player = Player(self._driver, launch, Poison(STRAY_FILLS[guard_front], guard_front))

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        if self._player and self._player.launch.any_operands and params is self._params and not params.layer.program:
            # Only the operands differ from the loaded layer's, as between the turns of a batch.
            self._player.reload(operands, Poison(STRAY_FILLS[guard_front], guard_front))
            return Ran("cl", self.description, self._player.launch.name)
        self._working_driver()
        self._player = None
        return super().prepare(params, operands, guard_front)

    def users_device(self, params: ExampleParams, names: Collection[str], only: bool) -> "Device":
        from graph_validate.targets.user.cl_device import ClDevice

        return ClDevice(params, self._working_driver())

    def play(self, feed: Tensors | None, poison: Poison, timeout: float) -> Run:
        assert self._player is not None
        return self._player.play(feed, poison, timeout)


open_backend = OpenClBackend
