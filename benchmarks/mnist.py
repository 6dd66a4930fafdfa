"""Runs examples/mnist_compare.py for several seeds: accuracy, time and peak memory.

The full runs need MNIST in the TensorFlow Datasets folder (see the example's --download).
They are the paper's Table 4, and are kept beside those of `benchmarks.mnist_heads`.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from typing import Any

import keras
import mnist_compare
import mnist_data
import mnist_model

from benchmarks.harness import ROOT, Results


def run(data: str, task: str, seed: int, extra: list[str]) -> dict[str, Any]:
    """One whole process of the example, with this checkout's package."""
    out = ROOT / "out" / f"mnist_{data}_{task}_{seed}"
    script = ROOT / "examples/mnist_compare.py"
    command = [sys.executable, script, "--task", task, "--seed", str(seed), "--out", out, *extra]
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        if data == "sample":
            env["TFDS_DATA_DIR"] = empty
        start = time.perf_counter()
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            if data == "full" and "full MNIST," not in process.stdout.readline():
                process.kill()
                raise SystemExit("The full MNIST is not there. Run the example with --download.")
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{script} failed.")
    return {
        "accuracy": float(re.findall(r"accuracy on \w+: ([\d.]+)%", output)[0]),
        "hardened": float(re.findall(r"it gets ([\d.]+)%", output)[0]),
        "formula": output.splitlines()[-2],
        "seconds": round(seconds, 1),
        "user_seconds": round(usage.ru_utime, 1),
        "kernel_seconds": round(usage.ru_stime, 1),
        "cores": len(os.sched_getaffinity(0)),
        "peak_gb": round(usage.ru_maxrss / 2**20, 2),
    }


def equality_start(by_hand: bool, seed: int, steps: int) -> dict[str, Any]:
    """`==` on the sample, with the example's starting weights or with the layer's defaults."""
    training, test = mnist_data.read(None)
    keras.utils.set_random_seed(seed)
    model = mnist_model.build("eq", by_hand=by_hand)
    mnist_model.fit(model, training, "eq", steps, seed)
    return {"accuracy": round(100 * mnist_model.accuracy(model, test, "eq"), 2)}


def hardened(task: str) -> dict[str, Any]:
    """A committed model, hardened on 2,000 pairs of training images."""
    training, test = mnist_data.load()
    soft = keras.saving.load_model(ROOT / "saved_models" / f"mnist_{task}.keras")
    models = {"soft": soft, "hardened": mnist_model.hardened(soft, training)}
    scores = {
        name: round(100 * mnist_model.accuracy(m, test, task), 3) for name, m in models.items()
    }
    return {**scores, "test_images": len(test.digits)}


if __name__ == "__main__":
    results = Results("mnist", __doc__)
    extra = ["--steps", "20"] if results.quick else []
    for seed in [] if results.quick else range(3):
        for task in ("gt", "eq"):
            results.measure(f"full {task} seed {seed}", run, "full", task, seed, extra, kept=True)
    for seed in results.seeds(5):
        results.measure(f"sample gt seed {seed}", run, "sample", "gt", seed, extra)
    steps = 20 if results.quick else mnist_compare.STEPS["sample"]
    for seed in results.seeds(3):
        for start, by_hand in {"by hand": True, "defaults": False}.items():
            results.measure(f"start, {start}, {seed}", equality_start, by_hand, seed, steps)
    # Those models have been trained on the sample's held-out images.
    for task in ("gt", "eq") if results.quick or mnist_data.find() else ():
        results.measure(f"hardened {task}", hardened, task)
