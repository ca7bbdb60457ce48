import pytest
from support import DEVICES, need_device


@pytest.fixture(params=["neon", "cl"])
def target(request):
    """The keys of each built-in target that runs at full speed."""
    need_device(request.param)
    return DEVICES[request.param]


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.slow] * name.startswith("qemu")) for name in DEVICES])
def any_target(request):
    need_device(request.param)
    return DEVICES[request.param]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
