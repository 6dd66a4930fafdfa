"""The quick mode of each command in benchmarks/paper/."""

import json

import numpy as np
import pytest
from helpers import ROOT, needs_keras_3_16, python

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("paper_commands")]

# The shape of one seed's errors.
SHAPES = {
    "table5": (7,),
    "table6": (7,),
    "figure3": (3, 8),
    "figure4a": (2, 2),
    "figure4b": (5,),
    "figure5": (),
}
UNOPTIMIZED = {"JAX_DISABLE_MOST_OPTIMIZATIONS": 1}  # nearly all the time goes into compiling
RUN_ALL = """
import runpy, sys
names, sys.argv[1:] = sys.argv[1:], ["--quick"]
for name in names:
    print("==", name)
    runpy.run_module(f"benchmarks.paper.{name}", run_name="__main__")
"""


def rows_of(output):
    lines = (line.partition(": {") for line in output.splitlines())
    return {key: json.loads("{" + rest) for key, _, rest in lines if rest}


def saved():
    return {path: path.read_bytes() for path in ROOT.glob("benchmarks/results/paper_*.json")}


@pytest.fixture(scope="module")
def quick():
    before = saved()
    output = python("-c", RUN_ALL, *SHAPES, "figure6", env=UNOPTIMIZED).stdout
    assert saved() == before
    return {part.split()[0]: rows_of(part) for part in f"\n{output}".split("\n== ")[1:]}


@pytest.mark.parametrize("name", SHAPES)
def test_each_recipe_gives_errors_for_each_seed(quick, name):
    assert [key.split()[0] for key in quick[name]] == ["paper", "ours"]
    for key, row in quick[name].items():
        assert row["steps"] == 100 and row["batch"] > 0 and row["rate"] > 0
        assert ("hardened" in row) == key.startswith("ours NSR")
        for form in {"soft", "hardened"} & set(row):
            errors = np.array(row[form])
            assert errors.shape == (row["seeds"], *SHAPES[name])
            assert np.isfinite(errors).all() and (errors >= 0).all()


def test_a_comparison_is_learned_and_hardens_to_no_error(quick):
    row = quick["table5"]["ours NSR <"]
    assert np.max(row["soft"]) < 0.05 and not np.any(row["hardened"])


def test_figure6_counts_seeds_for_each_start(quick):
    assert list(quick["figure6"]) == ["paper", "ours"]
    for row in quick["figure6"].values():
        assert np.shape(row["solved"]) == (11, 11) and np.isin(row["solved"], [0, 1]).all()


SIDE_BY_SIDE_AND_ALONE = """
import benchmarks.paper
import keras, numpy as np
from benchmarks.paper import experiment, recipes, table5

recipe, build = recipes.Recipe(20, 100), lambda: table5.build("MLP", True)
runs = [experiment.prepare(build, table5.task(">"), recipe, seed) for seed in (0, 1)]
for run, together in zip(runs, experiment.train(build, recipe, runs)[1]):
    alone = build()
    alone.set_weights(run.start)
    alone.compile(keras.optimizers.Adam(epsilon=1e-8), "mae")
    for batch in run.batches[:20]:
        alone.train_on_batch(*batch)
    for a, b in zip(alone.get_weights(), together.get_weights()):
        np.testing.assert_allclose(a, b, atol=1e-5)
        assert b.dtype == "float64"
"""


def test_runs_side_by_side_end_where_keras_takes_each_alone():
    needs_keras_3_16("before it, JAX computes in 32 bits")
    python("-c", SIDE_BY_SIDE_AND_ALONE, env=UNOPTIMIZED)
