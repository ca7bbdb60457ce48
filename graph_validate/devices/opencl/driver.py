"""What we ask of an OpenCL driver, wherever it runs. The numbers are those of the specification."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import KernelError, TargetError
from graph_validate.core.results import Finding
from graph_validate.devices.choose import find_device

Handle: TypeAlias = Any  # of a device, a program, a kernel, a buffer, an image or an event
CPU, GPU = 2, 4
ROUNDS_TO_NEAREST, HAS_INF_AND_NAN = 4, 2  # bits of an FP_CONFIG
NO_DEVICE_MEMORY, OUT_OF_RESOURCES, OUT_OF_HOST_MEMORY, INVALID_BUFFER_SIZE = -4, -5, -6, -61
# Each field of Traits after the platform's: its cl_device_info, and its type as `struct` has it. N is a size_t.
QUESTIONS = {
    "name": (0x102B, "s"),
    "driver": (0x102D, "s"),
    "extensions": (0x1030, "s"),
    "profile": (0x102E, "s"),
    "kind": (0x1000, "Q"),
    "single": (0x101B, "Q"),
    "half": (0x1033, "Q"),
    "has_images": (0x1016, "I"),
    "alignment_bits": (0x1019, "I"),
    "largest_buffer": (0x1010, "Q"),
    "local_memory": (0x1023, "Q"),
    "register_floats": (0x103A, "I"),
}
LARGEST_ITEMS, LARGEST_IMAGE = 0x1005, {2: (0x1011, 0x1012), 3: (0x1013, 0x1014, 0x1015)}  # by its count of sides
POCL, OCLGRIND = "Portable Computing Language", "Oclgrind"  # in the names of their platforms
VNNI = "gv_avx512_vnni"  # we add it to the extensions of a PoCL on such a processor
KNOWN_TO_COMPILE_AT_ONCE = POCL, OCLGRIND


class DriverError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Traits(NamedTuple):
    platform: str
    platform_version: str
    name: str
    driver: str
    extensions: str
    profile: str
    kind: int
    single: int
    half: int  # 0 without cl_khr_fp16
    has_images: int
    alignment_bits: int
    largest_buffer: int
    local_memory: int
    register_floats: int  # in one native vector

    @property
    def description(self) -> str:
        return f"{self.name} ({self.platform}, driver {self.driver})"

    @property
    def is_pocl(self) -> bool:
        return POCL in self.platform

    @property
    def is_oclgrind(self) -> bool:
        return OCLGRIND in self.platform

    @property
    def may_compile_late(self) -> bool:
        """Whether the driver may compile a kernel at its first launch, as Mesa's rusticl does."""
        return not any(name in self.platform for name in KNOWN_TO_COMPILE_AT_ONCE)


class Local(NamedTuple):
    """An argument that is `size` bytes of local memory."""

    size: int


class Tree(NamedTuple):
    """Where a build runs, and the files that it may include."""

    folder: Path
    files: Sequence[Path]


class Driver:
    """Methods raise DriverError, or else what `translating` makes of one."""

    traits: Traits
    place = ""  # the board's name, which goes before a device's description
    is_lost = False  # after a fault, which on a GPU takes the whole context with it
    works_in_place = False  # its kernels run on the very memory that `buffer_at` gives it
    slots_used = 0  # among the slots for buffers in src/guarded.c

    def handles(self) -> Sequence[Handle]:
        """Return the handles of all devices."""
        raise NotImplementedError

    def platform_of(self, device: Handle) -> tuple[str, str]:
        """Return the name and the version of the device's platform."""
        raise NotImplementedError

    def ask(self, device: Handle, question: int, form: str) -> Any:
        """Return one cl_device_info. `form` is its type as in QUESTIONS, or 3N for a list."""
        raise NotImplementedError

    def start(self) -> None:
        """Make a context and a queue that profiles, on `device`."""
        raise NotImplementedError

    def build(self, source: str, options: Sequence[str], tree: Tree | None) -> Mapping[str, Handle]:
        """Return the program's kernels by name.

        Only a user's program has a `tree`. A DriverError holds the build log.
        """
        raise NotImplementedError

    def largest_group(self, kernel: Handle) -> int:
        raise NotImplementedError

    def declared(self, kernel: Handle) -> list[tuple[str, str, int]]:
        """Return each parameter's name, type and address qualifier."""
        raise NotImplementedError

    def buffer(self, size: int, content: "Array | None" = None, read_only: bool = False) -> Handle:
        raise NotImplementedError

    def buffer_at(self, address: int, size: int) -> Handle:
        """Make a buffer that uses memory of the driver's own process."""
        raise NotImplementedError

    def call(self, function: str, *arguments: "int | bytes | Array") -> int:
        """Call memcpy, memset or a function of src/guarded.h in the driver's process."""
        raise NotImplementedError

    def fetch(self, size: int, function: str, *arguments: int) -> Array:
        """Call a function as `call` does, with `size` bytes as its first argument, and return what it wrote there."""
        raise NotImplementedError

    def part(self, buffer: Handle, start: int, size: int) -> Handle:
        raise NotImplementedError

    def write(self, buffer: Handle, start: int, content: Array) -> None:
        raise NotImplementedError

    def read(self, buffer: Handle, start: int, size: int) -> Array:
        raise NotImplementedError

    def image_formats(self, kind: int) -> list[tuple[int, int]]:
        """Return the channel order and the channel type of each format for this cl_mem_object_type."""
        raise NotImplementedError

    def image(self, kind: int, form: tuple[int, int], sides: Shape, content: Array) -> Handle:
        raise NotImplementedError

    def read_image(self, image: Handle, sides: Shape, size: int) -> Array:
        raise NotImplementedError

    def set_arguments(self, kernel: Handle, arguments: Sequence[Any]) -> None:
        """Set the kernel's arguments. Each is a handle, None, a Local or bytes."""
        raise NotImplementedError

    def launch(self, kernel: Handle, total: Shape, local: Shape | None, timeout: float) -> Handle:
        """Enqueue the kernel and return its event.

        Only a board needs `timeout`: here the whole process is ended then.
        """
        raise NotImplementedError

    def wait(self, event: Handle, timeout: float) -> float:
        """Wait for the event, and return the seconds that its kernel ran."""
        raise NotImplementedError

    def finish(self) -> None:
        """Wait for the kernels that an adapter has launched on the queue itself."""

    def complaints(self) -> list[Finding]:
        """Return what a checking driver, such as Oclgrind, has found since the last call."""
        return []

    def begin(self) -> None:
        """Give up all buffers, and whatever an earlier case has left behind."""
        self.finish()
        if self.works_in_place:
            self.call("gv_guarded_forget")
        self.slots_used = 0

    @property
    def alive(self) -> bool:
        return not self.is_lost

    def _traits(self, device: Handle) -> Traits:
        def answer(name: str) -> Any:
            if name == "half" and "cl_khr_fp16" not in self.ask(device, *QUESTIONS["extensions"]):
                return 0
            value = self.ask(device, *QUESTIONS[name])
            return value.strip() if isinstance(value, str) else value

        platform, version = self.platform_of(device)
        return Traits(platform.strip(), version, **{name: answer(name) for name in QUESTIONS})

    def choose(self, wanted: str | None) -> None:
        """Pick the device by an index or a part of its name."""
        handles = self.handles()
        self.devices = list(map(self._traits, handles))
        if not handles:
            raise TargetError(
                f"{self.place}No OpenCL device was found. Install your GPU's OpenCL driver, or PoCL for the processor "
                "(Debian: apt-get install pocl-opencl-icd)."
            )
        descriptions = [each.description for each in self.devices]
        index = find_device("OpenCL", wanted, descriptions, [bool(each.kind & GPU) for each in self.devices])
        self.device, self.traits = handles[index], self.devices[index]
        self.description = self.place + self.traits.description

    @contextmanager
    def translating(self, doing: str | None = None) -> Iterator[None]:
        """Turn a DriverError into one of ours.

        `doing` names the request; None means that launched kernels are to blame.
        """
        try:
            yield
        except DriverError as error:
            self.is_lost = doing is None or error.code in (OUT_OF_RESOURCES, OUT_OF_HOST_MEMORY)
            if error.code in (NO_DEVICE_MEMORY, OUT_OF_HOST_MEMORY, INVALID_BUFFER_SIZE):
                raise TargetError(f"{self.description} has too little memory for this layer: {error}") from None
            if doing is None:
                raise KernelError("crash", f"The kernel crashed on the device: {error}") from None
            advice = ""
            if error.code == OUT_OF_RESOURCES:
                advice = " It may need more registers or local memory than its work-group leaves."
            raise TargetError(f"{self.description} refused {doing}: {error}.{advice}") from None
