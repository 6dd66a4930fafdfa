"""Which table has moved: a few cheap rows of each run on three seeds, against the saved ones.

For one table: `pytest -m slow tests/benchmarks/test_moved.py -k drop_in`. Add `-s` to see the rows.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import pytest
from helpers import needs_tf_gnn, python
from scipy.stats import betabinom

from benchmarks.__main__ import our_records
from benchmarks.harness import RESULTS, load

UNLIKELY = 0.05


class Check(NamedTuple):
    """Pools the rows whose names contain `text`. `score` gives a row's successes and its runs."""

    text: str
    score: Callable[[dict], tuple[int, int]]

    def tally(self, rows):
        scores = [self.score(row) for key, row in rows.items() if self.text in key]
        assert scores, f"No row's name contains {self.text!r}."
        successes, runs = zip(*scores, strict=True)
        return sum(successes), sum(runs)


def counted(text, field="solved", total="seeds"):
    """For a row that counts its own successes."""
    return Check(text, lambda row: (row[field], row[total]))


def each(text, is_good):
    """For rows that are one run each."""
    return Check(text, lambda row: (bool(is_good(row)), 1))


# Rows that succeed always or never, as three seeds say little about any other. Times are compared
# only within a run, and loosely, as the machine may be busy.
CHECKS = {
    "calls": [each("predict", lambda row: row["released_again"] > 5 * row["ours_again"])],
    "cell_speed": [each("longest run", lambda row: row["ours"] < 3 * row["simple_rnn"])],
    "comparisons": [counted("> float32"), counted("== int64")],
    "complexity_fit": [counted("ours, wide, 5%, pure", "right", "series")],
    "drop_in": [
        counted("fit, a == b, 1e5"),
        counted("fit, a * b, ±10"),
        counted("starts, a > 2*b"),
    ],
    "extrapolation": [counted("a > b or c < d")],
    "false_exact": [Check("part 0", lambda row: (len(row["wrong"]), row["tables"]))],
    "mips": [each("sum mod", lambda row: row["solved"])],
    "mnist": [each("sample gt", lambda row: row["accuracy"] > 98.5)],
    "mrcn": [each("target running sum", lambda row: row.get("right_on_a_million"))],
    "nalm": [counted("ours NAU -, 3 spare", "soft", "runs")],
    "noisy_labels": [counted("tariff, noisy")],
    "piecewise": [counted("learn_rule g"), counted("Conditional f")],
    "program_parts": [counted("largest subarray", "annealing")],
    "programs": [counted("mixed lengths, largest subarray"), counted("function, clip")],
    "propagation": [counted("shortest")],
    "reading": [each("sample, fit", lambda row: row["exact"])],
    "real_timings": [each("sorted", lambda row: row["named"])],
    "rules": [
        counted("layer, two", "soft"),
        counted("layer, two", "hardened"),
        counted("learn_rule, 5% flipped"),
    ],
    "sequences": [counted("min"), counted("count")],
    "shortest_paths": [counted("exact", "random")],
    "sorting": [counted("learning, best row")],
    "speed": [counted("solved, comparison", "ours_solved")],
    "speed_scaling": [each("table,", lambda row: row["exact"])],
    "tables": [counted("learn_rule, a schedule, with 1%"), counted("learn_rule, two values")],
    "tokens": [counted("cycle of five")],
    "train_speed": [counted("best profit", "ours_solved")],
    "value_machine": [each("running maximum", lambda row: row.get("right_far"))],
}


def has_moved(saved, found):
    """Whether `found` is implausibly low or high after `saved`. Each is (successes, runs).

    The saved runs leave the true rate in doubt, so the chance of `found` is averaged over that
    doubt, from Jeffreys's prior. One run alone never counts, as processors round differently.
    """
    saved_successes, saved_runs = saved
    successes, runs = found
    expected = runs * saved_successes / saved_runs
    if abs(successes - expected) <= 1:
        return False
    outcomes = betabinom(runs, saved_successes + 0.5, saved_runs - saved_successes + 0.5)
    return min(outcomes.cdf(successes), outcomes.sf(successes - 1)) < UNLIKELY


def trial(name, data_folder):
    texts = [check.text for check in CHECKS[name]]
    command = ["-m", f"benchmarks.{name}", "--trial", "--only", *texts]
    output = python(*command, env={"TFDS_DATA_DIR": data_folder}).stdout
    print(output)
    lines = (line.partition(": {") for line in output.splitlines())
    return {key: json.loads("{" + rest) for key, _, rest in lines if rest}


def moves(name, found_rows):
    """A sentence for each check that these rows fail."""
    saved_rows = load(RESULTS / f"{name}.json")
    sentences = []
    for check in CHECKS[name]:
        saved, found = check.tally(saved_rows), check.tally(found_rows)
        if has_moved(saved, found):
            change = "was {}/{}, and is now {}/{}".format(*saved, *found)
            sentences.append(f"The table {name} has moved: {check.text!r} {change}.")
    return sentences


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKS)
def test_three_seeds_agree_with_the_saved_rows(name, tmp_path):
    if name == "shortest_paths":
        needs_tf_gnn()
    sentences = moves(name, trial(name, tmp_path))
    assert not sentences, "\n".join(sentences)


def test_each_of_our_tables_has_a_check():
    assert our_records().keys() <= CHECKS.keys()


@pytest.mark.parametrize("name", CHECKS)
def test_each_check_can_fail(name):
    for check in CHECKS[name]:
        saved = check.tally(load(RESULTS / f"{name}.json"))
        assert has_moved(saved, (0, 3)) or has_moved(saved, (3, 3)), check.text


@pytest.mark.parametrize(
    ("saved", "plausible"),
    [
        ((100, 100), [2, 3]),
        ((20, 20), [2, 3]),
        ((10, 10), [2, 3]),
        ((5, 5), [2, 3]),
        ((3, 3), [1, 2, 3]),
        ((11, 20), [0, 1, 2, 3]),
        ((0, 20), [0, 1]),
    ],
)
def test_what_three_seeds_may_give(saved, plausible):
    assert [count for count in range(4) if not has_moved(saved, (count, 3))] == plausible


def test_a_failure_names_the_table_and_the_row():
    found = {"> float32": {"solved": 3, "seeds": 3}, "== int64": {"solved": 1, "seeds": 3}}
    (sentence,) = moves("comparisons", found)
    assert "comparisons" in sentence and "'== int64'" in sentence and "now 1/3" in sentence
