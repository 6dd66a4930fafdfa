"""Files are read back in a fresh process, as a user would."""

import pickle

import numpy as np
import pytest
from helpers import numpy, python, tensorflow_only

from conformance.cases import CASES

pytestmark = [tensorflow_only, pytest.mark.exhaustive, pytest.mark.xdist_group("saving")]

READ = """
import pathlib, pickle, sys
{imports}
folder = pathlib.Path(sys.argv[1])
outputs = {{}}
for name, x in pickle.loads((folder / "inputs").read_bytes()).items():
    model = {load}
    outputs[name] = {call}.numpy()
assert {also}
(folder / "outputs").write_bytes(pickle.dumps(outputs))
"""
READERS = {
    "keras": READ.format(
        imports="import keras, keras_nsr",
        load="keras.saving.load_model(folder / (name + '.keras'), safe_mode=True)",
        call="model(x)",
        also="outputs",
    ),
    "saved_model": READ.format(
        imports="import tensorflow as tf",
        load="tf.saved_model.load(str(folder / name))",
        call="model.serve(x)",
        also="'keras_nsr' not in sys.modules",
    ),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, inputs, expected = tmp_path_factory.mktemp("models"), {}, {}
    for case in CASES:
        for name, model in {case.name: case.model(), f"exact_{case.name}": case.hardened()}.items():
            model(case.inputs())
            model.save(folder / f"{name}.keras")
            model.export(str(folder / name), verbose=False)
            inputs[name] = case.inputs(rows=9, length=7)  # other sizes than it has seen
            expected[name] = numpy(model(inputs[name]))
    (folder / "inputs").write_bytes(pickle.dumps(inputs))
    return folder, expected


@pytest.mark.parametrize("reader", READERS)
def test_a_fresh_process_gives_the_same_outputs(saved, reader):
    folder, expected = saved
    python("-c", READERS[reader], folder)
    found = pickle.loads((folder / "outputs").read_bytes())
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, 1e-5, 1e-6, err_msg=name)
