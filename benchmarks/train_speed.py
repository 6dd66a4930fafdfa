"""`train(starts=256)` on loops, side by side with the release 0.2.0.

Each side has a process of its own for each loop, and compiles anew for each seed. The release is
taken from git, unless `--released FOLDER` names a checkout of it. The processes get no limit on
their threads, as a user's has none.
"""

import statistics
from pathlib import Path

from benchmarks.harness import ROOT, Results, Row
from benchmarks.released import released_checkout, rows_printed
from benchmarks.train_timed import NAMES


def side(checkout: Path, name: str, seeds: range) -> Row:
    runs = rows_printed(checkout, "train_timed.py", name, str(len(seeds)))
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
    with released_checkout() as released:
        results = Results("train_speed", __doc__)
        for name in NAMES:
            results.measure(name, row, released, name, results.seeds(3), kept=True)
