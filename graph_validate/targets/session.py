"""Keep the processes of the targets warm between cases, and end them when we end."""

from importlib import import_module

from graph_validate.core.errors import InputError, TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.devices.warm import edition, warm
from graph_validate.targets.base import Backend
from graph_validate.targets.hosted import HostedBackend

_POCL_ADVICE = (
    "If this is the PoCL that came with the package, it may not know this processor: "
    "install a system driver (Debian: apt-get install pocl-opencl-icd) and pick it with --device."
)


def backend_for(params: ExampleParams) -> Backend:
    target, device = params.target, params.device
    if target in ("neon", "acl"):
        backend: Backend = import_module(f"graph_validate.targets.{target}.backend").open_backend(device)
        return backend
    if target == "cl":
        environment = {"POCL_MAX_PTHREAD_COUNT": str(params.threads)} if params.threads else {}
        return warm(
            (target, device, params.threads),
            lambda: HostedBackend(
                "graph_validate.targets.cl.backend", device, environment=environment, advice=_POCL_ADVICE
            ),
        )
    if ":" in target:
        source = target.rpartition(":")[0]
        return warm((source, edition(source)), lambda: HostedBackend("graph_validate.targets.python", source))
    return warm((target, device), lambda: HostedBackend(f"graph_validate.targets.{target}", device))


def check_importable(params: ExampleParams) -> None:
    """A Python target that cannot be imported is bad input, to be found before anything runs."""
    if ":" in params.target and params.actual is None:
        try:
            backend = backend_for(params)
            assert isinstance(backend, HostedBackend)
            backend.set_up("find", params.target)
        except TargetError as error:
            raise InputError(f"target {params.target} cannot be imported. {error}") from None
