"""A step as a person can follow it: a table as grids, and comparisons as rules."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias

from keras_nsr.mrcn.machine.addressing import BACK, FORWARD, STAY
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.program.frame import STOPPED, Action, Ends, Frame
from keras_nsr.mrcn.program.step import branches, decisions_of, in_state, states_of, table_of
from keras_nsr.routine.nodes import RELATIONS, Node, name_of, operands_of, variables_in
from keras_nsr.routine.routine import Routine

Grid: TypeAlias = dict[tuple[int, ...], Action]  # by the state, and then each symbol that is read
Entries: TypeAlias = dict[tuple[int, ...], str]  # a grid's actions, as text

_MOST_LINES = 120
_MOST_COLUMNS = 16
_ARROWS = {BACK: "←", STAY: "·", FORWARD: "→"}
_STARTS = {BACK: "last", STAY: "first", FORWARD: "second"}
_PLACES = {(True, False): "first", (False, True): "last", (True, True): "only"}


def listing(step: Routine, frame: Frame) -> str:
    states = len(states_of(step))
    count = "1 state" if states == 1 else f"{states} states, from 0 on"
    title = f"{count}. The heads are {', '.join(frame.names[: frame.heads])}"
    if frame.holds_numbers:
        lines = [f"{title}, each on a ring.", *_as_rules(step, frame)]
    else:
        lines = [f"{title}.", *_as_grids(step, frame)]
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"... and {len(lines) - _MOST_LINES:,} more lines."]
    return "\n".join(lines)


def _as_rules(step: Routine, frame: Frame) -> list[str]:
    """What stays as it is has no rule."""
    names, states = frame.names, states_of(step)
    lines = ["The output starts as a copy of the list a."]
    if frame.registers:
        lines[-1] += f" The register {', '.join(names[frame.heads :])} starts as a[0]."
    for name, move in zip(names, frame.first_moves, strict=False):
        lines.append(f"{name} starts on the {_STARTS[move]} cell.")

    # For each decision, its choices in words.
    takers, heads = names[frame.readers :], names[: frame.heads]
    deeds = [{i: f"{taker} gets {name}" for i, name in enumerate(names)} for taker in takers]
    deeds += [{m: f"{head} moves {_ARROWS[m]}" for m in (BACK, FORWARD)} for head in heads]
    deeds.append({state: f"go to state {state}" for state in states})
    for state in states:
        lines += ["", "In each step, all at once:" if len(states) == 1 else f"In state {state}:"]
        for decision, words in zip(decisions_of(step), deeds, strict=True):
            lines += [f"  {rule}" for rule in _rules(step, in_state(step, decision, state), words)]
    return lines


def _rules(step: Routine, decision: Node, deeds: dict[Any, str]) -> Iterator[str]:
    chosen = [(condition, deeds[i]) for condition, i in branches(decision) if i in deeds]
    if not variables_in([decision]) <= {*step.inputs, *step.states}:
        yield f"{' or '.join(deed for _, deed in chosen)}, by more cases than can be listed"
        return
    for condition, deed in chosen:
        for clause in _parts("Or", condition):
            tests = [_test(test) for test in _parts("And", clause) if test is not True]
            yield f"{deed}  if {' and '.join(tests)}" if tests else deed


def _parts(connective: str, condition: Node) -> list[Node]:
    return operands_of(condition) if name_of(condition) == connective else [condition]


def _test(test: Any) -> str:
    """Of two values, or of a flag such as `a_is_last` and 0 or 1."""
    relation, left, right = test
    if isinstance(right, int):
        return left.name.replace("_is_", " is " if right else " is not ")
    return f"{left.name} {RELATIONS[relation]} {right.name}"


def _as_grids(step: Routine, frame: Frame) -> list[str]:
    """One for each way in which the heads' places matter."""
    lines = ["An entry is what to write (- for nothing), and after a slash the next state."]
    for index, (contexts, grid) in enumerate(_shared(_grids_by_ends(step, frame))):
        where = " or ".join(_in_words(ends, frame.names) for ends in contexts)
        lines += ["", f"With {where}:" if index else "As a rule:", *_lines(grid, frame.names)]
    return lines


def _grids_by_ends(step: Routine, frame: Frame) -> dict[Ends, Grid]:
    """Lists of one item are left out: their own grids would say nothing new."""
    grids: dict[Ends, Grid] = defaultdict(dict)
    entries: Any = table_of(step).entries
    for key, row in entries.items():
        state_and_symbols, flags = key[: 1 + frame.readers], key[1 + frame.readers :]
        ends = tuple(zip(flags[::2], flags[1::2], strict=True))
        if not all(ends[0]):
            grids[ends][state_and_symbols] = frame.action_of(row)
    return grids


def _shared(by_ends: dict[Ends, Grid]) -> list[tuple[list[Ends], Grid]]:
    """Places of the heads that never disagree share a grid. The fullest comes first."""
    shared: list[tuple[list[Ends], Grid]] = []
    for ends, grid in sorted(by_ends.items(), key=lambda item: (-len(item[1]), item[0])):
        for contexts, others in shared:
            if all(_agree(action, others.get(key, action)) for key, action in grid.items()):
                contexts.append(ends)
                others.update({**grid, **others})
                break
        else:
            shared.append(([ends], grid))
    return shared


def _agree(action: Action, other: Action) -> bool:
    """Whether `other` would do in its place."""
    return action == other or (action.state == STOPPED and action.writes == other.writes)


def _in_words(ends: Ends, heads: list[str]) -> str:
    places = [
        f"{head} on its {_PLACES[flags]} cell"
        for head, flags in zip(heads, ends, strict=True)
        if any(flags)
    ]
    return ", ".join(places) or "no head at an end"


def _lines(grid: Grid, heads: list[str]) -> list[str]:
    """Moves that all the entries share are said once, above them."""
    moves = {action.moves for action in grid.values() if action.state != STOPPED}
    entries = {key: _entry(action, key[0], len(moves) > 1) for key, action in grid.items()}
    body = _one_line_a_state(entries) or _rows_and_columns(entries, heads)
    if len(moves) != 1:
        return body
    arrows = " ".join(_ARROWS[move] for move in moves.pop())
    return [f"  the heads move {arrows}", *body]


def _one_line_a_state(entries: Entries) -> list[str]:
    """Empty if the symbols matter in any state."""
    by_state: dict[int, set[str]] = defaultdict(set)
    for (state, *_), entry in entries.items():
        by_state[state].add(entry)
    if any(len(kinds) > 1 for kinds in by_state.values()):
        return []
    return [f"  state {state}: {entry}" for state, (entry,) in sorted(by_state.items())]


def _rows_and_columns(entries: Entries, heads: list[str]) -> list[str]:
    """A row for each state and all the symbols but the last, which gives the column."""
    rows = sorted({key[:-1] for key in entries})
    symbols = sorted({key[-1] for key in entries})
    columns = symbols[:_MOST_COLUMNS]
    *row_names, column_name = ["state", *heads[: len(rows[0])]]
    cells = [[*row_names, *(f"{column_name}={symbol}" for symbol in columns)]]
    cells += [[*map(str, row), *(entries.get((*row, s), "") for s in columns)] for row in rows]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    lines = ["".join(map(str.rjust, row, widths)) for row in cells]
    if hidden := len(symbols) - len(columns):
        lines[0] += f"  ... and {hidden:,} more"
    return lines


def _entry(action: Action, state: int, with_moves: bool) -> str:
    text = ",".join(str(symbol) for symbol in action.writes if symbol != BLANK) or "-"
    if action.state == STOPPED:
        return text
    text += f"/{action.state}" if action.state != state else ""
    return text + ("".join(_ARROWS[move] for move in action.moves) if with_moves else "")
