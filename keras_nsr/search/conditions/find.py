"""The two ways into the search for a condition: over given operands, or over a whole table."""

from collections.abc import Sequence

import numpy as np

from keras_nsr.search.conditions.atoms import Quantity, quantities_of
from keras_nsr.search.conditions.covering import covered
from keras_nsr.search.conditions.labels import Labels
from keras_nsr.search.conditions.logic import Logic
from keras_nsr.search.conditions.quantities import promising_quantities
from keras_nsr.search.conditions.screen import promising_pairs
from keras_nsr.search.table import Columns, Pair, Table, filled, gaps_in, some_of

_FEW_ATOMS = 3
_MOST_ATOMS = 12
_ROUNDS = 4
_DECISIVE_SETS = 3  # atoms whose own rows get a search for quantities, in each round
_FEWEST = 8  # rows of either verdict from which a quantity can be learned
_MOST_ROWS = 5_000  # likewise, that are needed


def find_logic(
    columns: Columns,
    verdicts: np.ndarray,
    weights: np.ndarray,
    pairs: Sequence[Pair],
    *,
    constants: bool,
    is_long: bool = False,
) -> Logic:
    """The cheapest formula found over these `pairs` of columns.

    It joins up to three comparisons, or with `is_long` up to twelve.
    """
    labels = Labels(Table.of_numbers(columns), verdicts, weights, constants=constants)
    quantities, rng = quantities_of(pairs, constants), np.random.default_rng(0)
    most_atoms = _MOST_ATOMS if is_long else _FEW_ATOMS
    logic = covered(labels, quantities, labels.constant_logic(), most_atoms, rng)
    if logic.atoms and labels.errors(logic):  # its mistakes now take part
        logic = covered(labels, quantities, logic, most_atoms, rng)
    return logic


def simple_condition(labels: Labels, rng: np.random.Generator, tests: int = _FEW_ATOMS) -> Logic:
    """The cheapest formula found that joins a few tests of columns, or of what is given."""
    return covered(labels, _plain_quantities(labels), labels.constant_logic(), tests, rng)


def best_condition(labels: Labels, logic: Logic, rng: np.random.Generator) -> Logic:
    """The cheapest formula found, from that of `simple_condition` on.

    A formula of simple tests approximates the true one, and so shows which columns and rows
    matter. Each round looks there for quantities that would make it shorter or more often right.
    """
    singles = _plain_quantities(labels)
    positive = {i for i in range(labels.table.width) if _is_positive(labels.table.columns[i])}
    for index in range(_ROUNDS):
        if not labels.errors(logic) and len(logic.atoms) <= (_FEW_ATOMS if index else 1):
            break
        quantities = singles + promising_pairs(labels, logic, rng)
        for rows, wanted in _open_questions(labels, logic, rng):
            part = labels.table.take(rows)
            quantities += promising_quantities(part, wanted, logic.columns, positive, rng)
        quantities += [atom.quantity for atom in logic.atoms]
        before = labels.cost(logic)
        logic = covered(labels, list(dict.fromkeys(quantities)), logic, _MOST_ATOMS, rng)
        if labels.cost(logic) > before - 1:
            break
    return logic


def _plain_quantities(labels: Labels) -> list[Quantity]:
    return [*map(Quantity.of_pair, labels.table.informative()), *labels.shared]


def _is_positive(column: np.ndarray) -> bool:
    return bool((filled(column)[~gaps_in(column)] > 0).all())


def _open_questions(
    labels: Labels, logic: Logic, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows with their verdicts: all of them, and those of the atoms that make most mistakes."""
    longest_first = sorted(logic.atoms, key=labels.atom_length, reverse=True)
    questions = [labels.decided_by(atom, logic) for atom in longest_first if len(logic.atoms) > 1]
    wrong = labels.wrong(logic)
    questions.sort(key=lambda question: -wrong[question[0]].sum())
    questions = [(np.arange(labels.rows), labels.verdicts), *questions[:_DECISIVE_SETS]]
    useful = []
    for rows, wanted in questions:
        sides = [some_of(np.flatnonzero(wanted == side), _MOST_ROWS, rng) for side in (True, False)]
        if min(map(len, sides)) >= _FEWEST:
            kept = np.concatenate(sides)
            useful.append((rows[kept], wanted[kept]))
    return useful
