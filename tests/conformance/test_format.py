"""Models saved by earlier releases must keep loading. Run this file to add missing ones."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1]))
from helpers import needs_keras_3_16, randomize  # noqa: E402

from conformance.cases import CASES  # noqa: E402

FOLDER = Path(__file__).parent / "format"
# The files under these classes' own names are from before they had a pace.
FILES = {case.name: case for case in CASES}
FILES |= {f"{name}.adaptive": FILES[name] for name in ("RedundantNSR", "NAU", "NMU")}


@pytest.mark.parametrize("name", FILES)
def test_a_saved_model_still_gives_its_outputs(name):
    if name == "Conditional":
        needs_keras_3_16("an older one cannot read the `Dense` that 3.16 wrote")
    recorded = json.loads((FOLDER / f"{name}.json").read_text())
    inputs = [np.array(part) for part in recorded["inputs"]]
    outputs = keras.saving.load_model(FOLDER / f"{name}.keras")(
        inputs if len(inputs) > 1 else inputs[0]
    )
    for kind in ("soft", "hardened"):
        np.testing.assert_allclose(outputs[kind], recorded[kind], 1e-4, 1e-5)


def record(name, case):
    soft = case.model()
    randomize(soft, low=0.1, high=0.4)
    inputs = keras.tree.map_structure(lambda t: keras.Input(t.shape[1:], dtype=t.dtype), soft.input)
    exact = case.hardened(soft)
    exact.name += "_hardened"
    both = keras.Model(inputs, {"soft": soft(inputs), "hardened": exact(inputs)})
    both.save(FOLDER / f"{name}.keras")
    outputs = {kind: values.numpy().tolist() for kind, values in both(case.inputs()).items()}
    values = [part.tolist() for part in keras.tree.flatten(case.inputs())]
    (FOLDER / f"{name}.json").write_text(json.dumps({"inputs": values, **outputs}) + "\n")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, case in FILES.items():
        if not (FOLDER / f"{name}.keras").exists():
            record(name, case)
