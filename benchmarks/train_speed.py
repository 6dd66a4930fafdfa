"""`train(starts=256)` on loops, side by side with the release 0.2.0.

Each side has a process of its own for each loop, and compiles anew for each seed. The release is
taken from git, unless `--released FOLDER` names a checkout of it. The processes get no limit on
their threads, as a user's has none.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, Results, Row
from benchmarks.train_timed import NAMES

RELEASE = "81339a6"


def unpacked_release(folder: Path) -> Path:
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", "-o", archive, RELEASE, "keras_nsr"], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder)
    return folder


def side(checkout: Path, name: str, seeds: range) -> Row:
    env = {key: value for key, value in os.environ.items() if not key.endswith("_THREADS")}
    env |= {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, str(ROOT / "benchmarks/train_timed.py"), name, str(len(seeds))]
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
    runs = [json.loads(line) for line in output.splitlines()]
    return {
        "solved": sum(run["solved"] for run in runs),
        "cpu_seconds": round(statistics.median(run["cpu"] for run in runs), 1),
        "wall_seconds": round(statistics.median(run["wall"] for run in runs), 1),
    }


def row(released: Path, name: str, seeds: range) -> Row:
    sides = {"released": side(released, name, seeds), "ours": side(ROOT, name, seeds)}
    figures = {f"{who}_{key}": value for who in sides for key, value in sides[who].items()}
    return {**figures, "seeds": len(seeds)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--released", type=Path)
    options, sys.argv[1:] = parser.parse_known_args()
    results = Results("train_speed", __doc__)
    with tempfile.TemporaryDirectory() as folder:
        released = options.released or unpacked_release(Path(folder))
        for name in NAMES:
            results.measure(name, row, released.resolve(), name, results.seeds(3))
