"""A plain call and `predict` of hardened models, side by side with the release 0.2.0.

The release is taken from git, unless `--released FOLDER` names a checkout of it.
"""

from pathlib import Path

from benchmarks.calls_timed import CASES
from benchmarks.harness import ROOT, Results, Row
from benchmarks.released import released_checkout, rows_printed
from benchmarks.speed_clock import rounded


def row(released: Path, name: str) -> Row:
    (before,), (ours,) = (rows_printed(side, "calls_timed.py", name) for side in (released, ROOT))
    return {
        "same": before.pop("answer") == ours.pop("answer"),
        **{f"released_{key}": rounded(seconds) for key, seconds in before.items()},
        **{f"ours_{key}": rounded(seconds) for key, seconds in ours.items()},
    }


if __name__ == "__main__":
    with released_checkout() as released:
        results = Results("calls", __doc__)
        for name in CASES:
            results.measure(name, row, released, name, kept=True)
