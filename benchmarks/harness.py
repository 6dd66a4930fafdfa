"""What the benchmarks share: options, seeds, and saved rows that say where they came from."""

import argparse
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np

Row: TypeAlias = dict[str, Any]

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
SEEDS = 10
TRIAL_SEEDS = 3
# What a row's figures depend on. Saving rows and writing the manual change none of it.
CODE = ["keras_nsr", "examples", "saved_models", "benchmarks"]
CODE += [":!benchmarks/results", ":!benchmarks/report"]


class Results:
    """One benchmark's rows, by name, in a JSON file. A saved row is measured again only on request.

    Each row has a "record": the `commit` of the code that made it, whether that code was `dirty`,
    the `cpu_seconds` that it took, and whether it is `kept`. What is not known is `None`.
    """

    def __init__(self, name: str, description: str | None) -> None:
        self.options = _parser(description).parse_args()
        self.quick: bool = self.options.quick
        self.saves: bool = not (self.quick or self.options.trial)
        self.path = RESULTS / f"{name}.json"
        self.code = code_version()

    def seeds(self, count: int = SEEDS, *, reason: str = "") -> range:
        """The seeds of one row. More than ten need a `reason`, as every rerun pays for them."""
        if count > SEEDS and not reason:
            raise ValueError(f"{count} seeds are more than {SEEDS}. Say why, with reason='...'.")
        if self.quick:
            return range(1)
        if self.options.trial:
            return range(min(count, TRIAL_SEEDS))
        return range(count)

    def measure(
        self, key: str, function: Callable[..., Row], *args: Any, kept: bool = False
    ) -> None:
        """Prints and saves `function(*args)`, unless the saved row will do.

        `kept` is for a paper's table or someone else's method, which `--fresh` leaves alone.
        """
        if not any(text in key for text in self.options.only):
            return
        row = load(self.path).get(key) if self.saves else None
        if row is None or self._is_due(row, kept):
            began = cpu_seconds()
            figures = function(*args)
            spent = round(cpu_seconds() - began, 1)
            row = {**figures, "record": {**self.code, "cpu_seconds": spent, "kept": kept}}
            if self.saves:
                save(self.path, {**load(self.path), key: row})
        print(f"{key}: {json.dumps(row)}", flush=True)

    def _is_due(self, row: Row, kept: bool) -> bool:
        """A row that this very code made is not, so a rerun resumes where it was stopped."""
        is_asked_for = self.options.redo_kept or (self.options.fresh and not kept)
        record = row.get("record", {})
        is_same_commit = record.get("commit") == self.code["commit"]
        both_are_clean = record.get("dirty") is False and self.code["dirty"] is False
        return is_asked_for and not (is_same_commit and both_are_clean)


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="rows whose names contain a TEXT"
    )
    modes = {
        "--fresh": "measure again our rows that other code made",
        "--redo-kept": "likewise, with the papers' tables and other people's methods",
        "--trial": "three seeds at full size; saves nothing",
        "--quick": "one seed at a small size; saves nothing",
    }
    group = parser.add_mutually_exclusive_group()
    for flag, meaning in modes.items():
        group.add_argument(flag, action="store_true", help=meaning)
    return parser


def load(path: Path) -> dict[str, Row]:
    return json.loads(path.read_text()) if path.exists() else {}


def save(path: Path, rows: dict[str, Row]) -> None:
    """One row a line, so that a diff shows which have changed."""
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(row)}" for key, row in rows.items())
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{{\n{lines}\n}}\n")


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def code_version() -> Row:
    """The last commit that changed the code, and whether the code has been edited since."""
    commit = _git("log", "-1", "--format=%h", "--abbrev=10")
    if not commit:
        return {"commit": None, "dirty": None}
    return {"commit": commit, "dirty": bool(_git("status", "--porcelain"))}


def _git(*arguments: str) -> str:
    """What git says about the code: nothing, outside a clone or without git."""
    command = ["git", *arguments, "--", *CODE]
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return ""


class Reseeded:
    """Gives `build()`'s model for each seed, compiling its training loop only once."""

    def __init__(self, build: Callable[[], keras.Model]) -> None:
        self.build = build
        self.model = build()
        self.model.optimizer.build(self.model.trainable_variables)
        self.optimizer_start = [np.array(v) for v in self.model.optimizer.variables]

    def __call__(self, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        self.model.set_weights(self.build().get_weights())
        self.model.optimizer.set_weights(self.optimizer_start)
        return self.model
