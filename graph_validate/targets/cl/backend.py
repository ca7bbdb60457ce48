"""The OpenCL backend, as the host process runs it."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from graph_validate.core.errors import TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.devices.addresses import board_address
from graph_validate.devices.child import SETUP_SECONDS
from graph_validate.devices.launch import STRAY_FILLS, Poison, Run
from graph_validate.devices.opencl.driver import Driver
from graph_validate.devices.opencl.player import Player
from graph_validate.devices.opencl.programs import built_kernels
from graph_validate.targets.base import Backend, as_tensor
from graph_validate.targets.cl.lowerings import lower
from graph_validate.targets.cl.programs import our_sources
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


class OpenClBackend(Backend):
    poisons = True

    def __init__(self, device: str | None) -> None:
        self._driver, self._started = _driver_for(device), False
        self._player: Player | None = None

    @property
    def alive(self) -> bool:
        return self._driver.alive

    def device_names(self) -> list[str]:
        return [each.description for each in self._driver.devices]

    def _working_driver(self) -> Driver:
        """One that dies at its first launch must do so here, where no kernel gets the blame."""
        driver = self._driver
        if not self._started:
            with driver.translating("to start"):
                driver.start()
                try:
                    kernel = built_kernels(driver, our_sources(("move.cl",), ("-Dstored=uint",), None))["copy"]
                except TargetError as error:
                    raise TargetError(f"{error}\n{'' if driver.place else TARGETS['cl'].advice}") from None
                driver.set_arguments(kernel, (None, None, None, bytes(4)))
                driver.wait(driver.launch(kernel, (1,), (1,), SETUP_SECONDS), SETUP_SECONDS)
            self._started = True
        return driver

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        if self._player and self._player.launch.any_operands and params is self._params:  # as in a batch
            self._player.reload(operands, STRAY_FILLS[guard_front])
        else:
            self._player = None  # frees the last layer's buffers first
            self._params: ExampleParams = params
            launch = lower(params, operands, self._driver.traits)
            self._player = Player(self._working_driver(), launch, STRAY_FILLS[guard_front])
        return Ran("cl", self._driver.description, self._player.launch.name)

    def users_device(self, params: ExampleParams, names: Collection[str], only: bool) -> "Device":
        from graph_validate.targets.user.cl_device import ClDevice

        return ClDevice(params, self._working_driver())

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        assert self._player is not None
        return as_tensor(self._player.play(feed, poison, self._params.run.timeout), self._params.layer.output)


open_backend = OpenClBackend
