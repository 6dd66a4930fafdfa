"""The quick mode of the benchmarks that have no test of their own."""

import json

import pytest
from helpers import ROOT, needs_tf_gnn, python

RUN = """
import json, runpy, sys
for name, only in json.loads(sys.argv[1]).items():
    print("## next")
    sys.argv[1:] = ["--quick", "--only", only]
    runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
"""

# For each benchmark: the text that picks a few of its rows, and what is true of each of those.
QUICK = {
    "comparisons": ("!=", lambda row: row["solved"] == 1),
    "drop_in": ("fit, a - b, 1e5", lambda row: row["solved"] == 1),
    "extrapolation": ("a >= b", lambda row: row["solved"] == 1),
    "rules": ("one", lambda row: row.get("solved", row.get("hardened")) == 1),
    "tables": ("learn_rule, a rate", lambda row: row["solved"] == 1),
    "false_exact": ("part", lambda row: row["tables"] > 0),
    "piecewise": (" f", lambda row: row["solved"] == 1),
    "sequences": ("min", lambda row: row["solved"] == 1),
    "complexity_fit": (
        "ours, wide, 5%, pure",
        lambda row: row["right_or_alternative"] == row["series"] == 9,
    ),
    "mrcn": ("last item", lambda row: row["exact_match"] == 1),
    "value_machine": ("reverse", lambda row: row["right_far"]),
    "real_timings": ("len", lambda row: len(row["seconds"]) == len(row["sizes"]) > 0),
    "mnist": ("hardened gt", lambda row: min(row["soft"], row["hardened"]) > 99),
    "mnist_heads": ("MLP gt", lambda row: row["accuracy"] > 55),
    "shortest_paths": ("exact", lambda row: row["random"] == row["star"] == 1),
    "programs": ("every step, floored", lambda row: row["solved"] == 1),
    "program_parts": ("largest subarray", lambda row: row["both"] == 1),
    "mips": ("abs(x - prev)", lambda row: row["solved"]),
    "propagation": ("predecessors", lambda row: row["solved"] == 1),
    "cell_speed": ("longest run", lambda row: min(row["ours"], row["simple_rnn"]) > 0),
    "noisy_labels": ("tariff, rounded", lambda row: row["solved"] == 1),
    "reading": ("sample, fit", lambda row: row["exact"]),
    "addition": ("LeNet", lambda row: row["at_1"] > 80),
    "sorting": ("learning, top 2", lambda row: row["solved"] == 1),
    "sorting_mnist": ("ours, 5", lambda row: row["numbers"] > 30),
    "tokens": ("parity", lambda row: row["solved"] == 1),
    "controls": ("tokens, parity, untrained", lambda row: row["solved"] == 0),
    "interfaces": ("rule, tensorflow", lambda row: min(row["predict"]) > 0),
    "nalm": ("ours NAU +, 0", lambda row: row["hardened"] == row["runs"] > 0),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [  # one process runs each group
        ["comparisons", "drop_in", "rules", "tables", "false_exact", "complexity_fit"],
        ["piecewise", "sequences", "mrcn", "mnist"],
        ["value_machine", "real_timings", "mnist_heads", "noisy_labels"],
        # The first of these forks, so TensorFlow must not have run before it.
        ["propagation", "programs", "program_parts", "mips", "cell_speed"],
        ["reading", "addition", "tokens", "sorting", "sorting_mnist"],
        ["controls", "interfaces"],
        ["shortest_paths"],  # Keras 2
        ["nalm"],  # JAX
    ],
    ids=" ".join,
)
def test_quick_rows_are_right_and_have_the_saved_fields(names, tmp_path):
    if "shortest_paths" in names:
        needs_tf_gnn()
    env = {"TFDS_DATA_DIR": tmp_path, "JAX_DISABLE_MOST_OPTIMIZATIONS": 1}
    picks = json.dumps({name: QUICK[name][0] for name in names})
    parts = python("-c", RUN, picks, env=env).stdout.split("## next")[1:]
    for name, part in zip(names, parts, strict=True):
        saved = json.loads((ROOT / f"benchmarks/results/{name}.json").read_text())
        fields = {field for row in saved.values() for field in row}
        lines = (line.partition(": {")[2] for line in part.splitlines())
        rows = [json.loads("{" + line) for line in lines if line]
        assert rows and all(row.keys() <= fields for row in rows), name
        assert all(map(QUICK[name][1], rows)), (name, rows)
