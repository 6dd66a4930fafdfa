"""Runs a script with the release 0.2.0 and with this checkout, each in a process of its own."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import ROOT, Row

RELEASE = "81339a6"


@contextmanager
def released_checkout() -> Iterator[Path]:
    """From git, unless `--released FOLDER` names one. It takes that option off the command line."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--released", type=Path)
    options, sys.argv[1:] = parser.parse_known_args()
    if options.released:
        yield options.released.resolve()
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder) / "release.tar"
        command = ["git", "archive", "-o", str(archive), RELEASE, "keras_nsr"]
        subprocess.run(command, cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
        yield Path(folder)


def rows_printed(checkout: Path, script: str, *arguments: str) -> list[Row]:
    """The script's lines of JSON. It gets no limit on its threads, as a user's program has none."""
    env = {key: value for key, value in os.environ.items() if not key.endswith("_THREADS")}
    env |= {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, str(ROOT / "benchmarks" / script), *arguments]
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]
