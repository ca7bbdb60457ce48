"""Unpack Debian's arm64 package of Arm Compute Library into our cache. The system's packages stay as they are."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from graph_validate.targets.acl.backend import fetched_root

PACKAGE = "libarm-compute-dev"


def fetch(root: Path) -> None:
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        folder = Path(scratch)
        for name in ("lists/partial", "cache/archives/partial"):
            (folder / name).mkdir(parents=True)
        apt = ["apt-get", "-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64", "-oAPT::Sandbox::User=root"]
        apt += [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}/cache", "-oDir::State::Status=/dev/null"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", PACKAGE], check=True, cwd=folder)
        subprocess.run(["dpkg", "-x", next(folder.glob("*.deb")), folder / "root"], check=True)
        shutil.rmtree(root, ignore_errors=True)
        (folder / "root").rename(root)


if __name__ == "__main__":
    try:
        fetch(fetched_root())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {PACKAGE} for arm64 could not be fetched: {error}")
    print(f"Arm Compute Library is in {fetched_root()}")
