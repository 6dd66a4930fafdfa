"""What the benchmarks share: options, resumable results, cheap seeds and the released version."""

import argparse
import io
import json
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
RELEASED = "6cab249"  # version 0.1.0


class Results:
    """Named measurements in a JSON file. One that is already there is not taken again."""

    def __init__(self, name: str, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--quick", action="store_true", help="a small run that saves nothing")
        parser.add_argument("--fresh", action="store_true", help="discard the saved results")
        parser.add_argument("--only", default="", metavar="TEXT", help="names that contain TEXT")
        args = parser.parse_args()
        self.quick: bool = args.quick
        self.only: str = args.only
        self.path = RESULTS / f"{name}.json"
        if args.fresh and not self.quick:
            self._save({key: row for key, row in self._load().items() if self.only not in key})

    def seeds(self, count: int) -> range:
        return range(1 if self.quick else count)

    def measure(self, key: str, function: Callable[..., dict[str, Any]], *args: Any) -> None:
        if self.only not in key:
            return
        row = self._load().get(key) or function(*args)
        print(f"{key}: {json.dumps(row)}", flush=True)
        if not self.quick:
            self._save({**self._load(), key: row})

    def _load(self) -> dict[str, Any]:
        return json.loads(self.path.read_text()) if self.path.exists() and not self.quick else {}

    def _save(self, rows: dict[str, Any]) -> None:
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(row)}" for key, row in rows.items())
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_text(f"{{\n{lines}\n}}\n")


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


@contextmanager
def released_checkout(*paths: str) -> Iterator[Path]:
    """A temporary folder with these paths of the released version, or with all of it."""
    archive = subprocess.check_output(["git", "archive", RELEASED, *paths], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        yield Path(folder)
