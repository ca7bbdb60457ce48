"""Unpack Debian's arm64 package of Arm Compute Library into our cache. The system's packages stay as they are.

python -m graph_validate.targets.acl [RELEASE FOLDER] fetches the package of another Debian release, such as trixie.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from graph_validate.devices.cache import make_cache_folder
from graph_validate.targets.acl.backend import fetched_root

PACKAGE = "libarm-compute-dev"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def _release_options(release: str, folder: Path) -> list[str]:
    """Return apt's options for this Debian release, from the mirror that this system uses."""
    question = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    mirrors = subprocess.run(question, check=True, capture_output=True, text=True).stdout.split()
    if not mirrors:
        raise OSError("apt knows no Debian mirror. Run apt-get update.")
    (folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirrors[0]} {release} main\n")
    return [f"-oDir::Etc::SourceList={folder}/sources.list", "-oDir::Etc::SourceParts=-"]


def fetch(root: Path, release: str | None) -> None:
    if root.exists() and not (root / "usr/share/doc" / PACKAGE).exists():
        raise OSError(f"{root} is in the way, and is not from an earlier fetch. Move it.")
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        folder = Path(scratch)
        for name in ("lists/partial", "cache/archives/partial"):
            (folder / name).mkdir(parents=True)
        apt = ["apt-get", "-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64", "-oAPT::Sandbox::User=root"]
        apt += [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}/cache", "-oDir::State::Status=/dev/null"]
        apt += _release_options(release, folder) if release else []
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", PACKAGE], check=True, cwd=folder)
        subprocess.run(["dpkg", "-x", next(folder.glob("*.deb")), folder / "root"], check=True)
        shutil.rmtree(root, ignore_errors=True)
        (folder / "root").rename(root)


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3) or (sys.argv[1:] and Path(sys.argv[2]).exists()):
        sys.exit("error: give no argument, or a Debian release and a folder that does not exist yet.")
    release, root = (sys.argv[1], Path(sys.argv[2]).absolute()) if sys.argv[1:] else (None, fetched_root())
    try:
        if release is None:
            make_cache_folder()
        fetch(root, release)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {PACKAGE} for arm64 could not be fetched: {error}")
    print(f"Arm Compute Library is in {root}")
