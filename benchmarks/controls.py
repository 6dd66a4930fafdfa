"""What does the work: other benchmarks' own recipes, each with one part switched off.

A row is "BENCHMARK, TASK, CONTROL". The data, the seeds and the test are that benchmark's. The rows
are ablations, so they are kept. Those on images need all of MNIST.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import keras
import sequences as sequences_example

import keras_nsr
from benchmarks import (
    addition,
    drop_in,
    mips,
    noisy_labels,
    programs,
    propagation,
    reading,
    sequences,
    sorting,
    tokens,
)
from benchmarks.drop_in_tasks import COMPOSED
from benchmarks.harness import Results, Row
from benchmarks.images import augmented_cnn, load, small_cnn
from keras_nsr.tasks import graphs
from keras_nsr.training.reading.stages import Stages

Measure = Callable[[range], Row]

_harden, _find_symbols_and_program = keras_nsr.harden, Stages._find_symbols_and_program


def _no_training(*_: Any, **__: Any) -> keras.callbacks.History:
    history = keras.callbacks.History()
    history.set_params({"starts": 0, "share_wrong": 0.0})  # so that a recipe goes on to harden
    return history


def _without_the_stand_in(stages: Stages) -> keras.callbacks.History:
    with patch.object(stages, "_can_learn_to_read", False):
        return _find_symbols_and_program(stages)


# For each control, what is replaced, and by what.
CONTROLS: dict[str, dict[str, Callable[..., Any]]] = {
    "whole": {},
    "untrained": {"keras_nsr.train": _no_training, "keras.Model.fit": _no_training},
    "no labels": {"keras_nsr.harden": lambda model, x, y: _harden(model, x)},
    "no descent": {"keras_nsr.training.plan.Plan.chunks": lambda *_: iter(())},
    "no search": {
        "keras_nsr.search.programs.annealing.Annealer._anneal": lambda _: None,
        "keras_nsr.training.program_starts.may_have_rates": lambda _: False,
        "keras_nsr.training.program_starts.with_thresholds_tuned": lambda program, _: program,
    },
    "no stages": {"keras_nsr.training.train.split_for_stages": lambda *_: None},
    "no first stage": {
        "keras_nsr.training.reading.stages.Stages._find_symbols_and_program": _without_the_stand_in
    },
    "no descent in the second": {
        "keras_nsr.training.program_starts.SideBySide.trained": lambda _, starts, *__: starts
    },
    "no third stage": {"keras_nsr.training.reading.stages.Stages._refitted": lambda *_: None},
}


def controlled(control: str, measure: Measure, seeds: range) -> Row:
    """A model that refuses to harden, or refuses the test, has not solved it."""
    solved, digits = 0, []
    with ExitStack() as stack:
        for name, replacement in CONTROLS[control].items():
            stack.enter_context(patch(name, replacement))
        for seed in seeds:
            try:
                row = measure(range(seed, seed + 1))
            except ValueError as error:
                print(f"Seed {seed} is refused: {error}")
                continue
            solved += row["solved"]
            digits += [row["digits"]] if "digits" in row else []
    return {"solved": solved, "seeds": len(seeds)} | ({"digits": digits} if digits else {})


def from_images(*recipe: Any) -> Measure:
    def measure(seeds: range) -> Row:
        row = reading.row("MNIST", *recipe, seeds[0])
        return {"solved": row["exact"], "digits": row["digits"]}

    return measure


def on_a_graph(name: str, seeds: range) -> Row:
    """In this process, unlike `propagation.row`, so that the control holds."""
    return {"solved": propagation.run(name, False, 1000, seeds[0])["is_right"]}


def with_tf_gnn(seeds: range) -> Row:
    from benchmarks import shortest_paths  # no other row needs TF-GNN

    try:
        return {"solved": shortest_paths.solved(1000, seeds)["random"]}
    except SystemExit as error:  # the distances never settle
        raise ValueError(error.code) from None


def long_addition(seeds: range) -> Row:
    row = addition.learned(load("MNIST"), addition.READERS["LeNet"], seeds[0])
    return {"solved": row["exact"]}


def first_round(task: mips.Task, _: range) -> Row:
    """The first of MIPS's models alone, as a task that none solves takes minutes."""
    with patch.multiple(mips, CELLS=mips.CELLS[:1], MOST_TOKENS=0):
        return mips.row(task)


def experiments() -> Iterator[tuple[str, Measure, int, list[str]]]:
    """Each task's name, its measure, its seeds and its controls."""
    for name, task in COMPOSED.items():
        yield f"drop_in, {name}", partial(drop_in.by_starts, task), 5, ["untrained"]
    for name in sequences_example.CELLS:
        yield f"sequences, {name}", partial(sequences.solved, name), 5, ["untrained"]
    for name in graphs.ALGORITHMS:
        yield f"propagation, {name}", partial(on_a_graph, name), 3, ["untrained"]
    for name, setup in programs.setups().items():
        if name.startswith(("every step", "function")):
            yield f"programs, {name}", partial(programs.row, setup, oracle=None), 5, ["untrained"]
    for name in noisy_labels.TASKS:
        measure = partial(noisy_labels.row, name, "rounded")
        yield f"noisy_labels, {name}", measure, 5, ["untrained"]

    by_fit = ["untrained", "no labels"]
    for name, options in sorting.TASKS.items():
        yield f"sorting, {name}", partial(sorting.learning, options), 5, by_fit
    for name, language in tokens.LANGUAGES.items():
        yield f"tokens, {name}", partial(tokens.row, language), 5, by_fit
    for name, task in reading.BY_FIT.items():
        yield f"fit, {name}", from_images(reading.by_fit, task, small_cnn), 1, by_fit

    stages = ["no stages", "no first stage", "no descent in the second", "no search"]
    for name in ("sum", "drawdown"):
        measure = from_images(reading.by_train, reading.BY_TRAIN[name], augmented_cnn)
        yield f"train, {name}", measure, 1, ["untrained", *stages, "no third stage"]
    for name, task in mips.TASKS.items():
        yield f"mips, {name}", partial(first_round, task), 1, ["no descent", "no search", "whole"]
    yield "addition, LeNet", long_addition, 1, ["untrained"]
    yield "shortest_paths, TF-GNN", with_tf_gnn, 5, ["untrained"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = Results("controls", __doc__)
    for name, measure, count, controls in experiments():
        for control in controls:
            seeds = results.seeds(count)
            results.measure(f"{name}, {control}", controlled, control, measure, seeds, kept=True)
