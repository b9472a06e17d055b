"""Usage: with_requirements.py REQUIREMENTS VENV ARGUMENTS...

Runs Python with ARGUMENTS: this interpreter if it has the packages that REQUIREMENTS lists, and
otherwise that of the virtual environment VENV, which is created and filled as needed.
"""

import os
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path


def is_satisfied(requirements: Path) -> bool:
    # pytest depends on `packaging`, so without it something is missing anyway.
    if util.find_spec("packaging") is None:
        return False
    from packaging.requirements import Requirement

    lines = (line.partition("#")[0].strip() for line in requirements.read_text().splitlines())
    try:
        return all(
            wanted.specifier.contains(metadata.version(wanted.name), prereleases=True)
            for wanted in map(Requirement, filter(None, lines))
            if wanted.marker is None or wanted.marker.evaluate()
        )
    except metadata.PackageNotFoundError:
        return False


def prepare_venv(requirements: Path, venv: Path) -> str:
    """Returns the environment's interpreter."""
    python = str(venv / "bin" / "python")
    installed = venv / "requirements.txt"  # written last, so an interrupted run starts again
    if installed.exists() and installed.read_text() == requirements.read_text():
        return python

    create = [sys.executable, "-m", "venv", str(venv)]
    pip = [python, "-m", "pip"]
    # Debian and Ubuntu package ensurepip separately. The system's pip can stand in for it.
    if util.find_spec("ensurepip") is None:
        if util.find_spec("pip") is None:
            sys.exit(f"{sys.executable} has neither ensurepip nor pip: install python3-venv")
        create.append("--without-pip")
        pip = [sys.executable, "-m", "pip", "--python", python]
    print(f"Installing {requirements} into {venv}", flush=True)
    subprocess.run(create, check=True)
    subprocess.run([*pip, "install", "--requirement", str(requirements)], check=True)
    installed.write_text(requirements.read_text())
    return python


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    requirements, venv = Path(sys.argv[1]), Path(sys.argv[2])
    python = sys.executable if is_satisfied(requirements) else prepare_venv(requirements, venv)
    os.execv(python, [python, *sys.argv[3:]])


if __name__ == "__main__":
    main()
