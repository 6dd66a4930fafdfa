"""A table as grids that a person can follow: one for each way in which the heads' places matter."""

from collections import defaultdict
from collections.abc import Sequence
from string import ascii_lowercase
from typing import TypeAlias

from keras_nsr._core.symbols import numbered
from keras_nsr.mrcn.estimate.tables.transitions import Action, Seen, Transitions
from keras_nsr.mrcn.machine.memory import Layout

Ends: TypeAlias = tuple[tuple[bool, bool], ...]  # each head's flags
Grid: TypeAlias = dict[tuple[int, ...], Action]  # by the state, and then each symbol that is read
Entries: TypeAlias = dict[tuple[int, ...], str]  # a grid's actions, as text

_MOST_LINES = 120
_MOST_COLUMNS = 16
ARROWS = {-1: "←", 0: "·", 1: "→"}
_PLACES = {(True, False): "first", (False, True): "last", (True, True): "only"}


def listing(transitions: Transitions, layout: Layout) -> str:
    heads = head_names(layout.read_heads, layout.write_heads)
    count = "1 state" if len(transitions) == 1 else f"{len(transitions)} states, from 0 on"
    lines = [f"{count}. The heads are {', '.join(heads)}."]
    lines += ["An entry is what to write (- for nothing), and after a slash the next state."]
    for index, (contexts, grid) in enumerate(_grids(transitions)):
        where = " or ".join(_in_words(ends, heads) for ends in contexts)
        lines += ["", f"With {where}:" if index else "As a rule:", *_lines(grid, heads)]
    return shortened(lines)


def shortened(lines: list[str]) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"... and {len(lines) - _MOST_LINES:,} more lines."]
    return "\n".join(lines)


def head_names(read_heads: Sequence[int], write_heads: int) -> list[str]:
    """`a` on the first list, `b` on the second and `out` on the output."""
    inputs = range(len(read_heads))
    columns = [ascii_lowercase[i] if i < len(ascii_lowercase) else f"x{i}_" for i in inputs]
    groups = map(numbered, [*columns, "out"], [*read_heads, write_heads])
    return [name for group in groups for name in group]


def _grids(transitions: Transitions) -> list[tuple[list[Ends], Grid]]:
    """Places of the heads that never disagree share a grid. The fullest comes first.

    Lists of one item are left out: their own grids would say nothing new.
    """
    by_ends: dict[Ends, Grid] = defaultdict(dict)
    for state, actions in enumerate(transitions):
        for seen, action in actions.items():
            if not (seen[0].is_first and seen[0].is_last):
                by_ends[_ends(seen)][(state, *_symbols(seen))] = action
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


def _ends(seen: Seen) -> Ends:
    return tuple((cell.is_first, cell.is_last) for cell in seen)


def _symbols(seen: Seen) -> list[int]:
    return [cell.symbol for cell in seen if cell.symbol is not None]


def _agree(action: Action, other: Action) -> bool:
    """Whether `other` would do in its place."""
    return action == other or (action.moves is None and action.writes == other.writes)


def _in_words(ends: Ends, heads: list[str]) -> str:
    places = [
        f"{head} on its {_PLACES[flags]} cell"
        for head, flags in zip(heads, ends, strict=True)
        if any(flags)
    ]
    return ", ".join(places) or "no head at an end"


def _lines(grid: Grid, heads: list[str]) -> list[str]:
    """Moves that all the entries share are said once, above them."""
    moves = {action.moves for action in grid.values() if action.moves is not None}
    entries = {key: _entry(action, key[0], len(moves) > 1) for key, action in grid.items()}
    body = _one_line_a_state(entries) or _rows_and_columns(entries, heads)
    if len(moves) != 1:
        return body
    arrows = " ".join(ARROWS[move] for move in moves.pop())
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
    text = ",".join(str(symbol) for _, symbol in action.writes) or "-"
    if action.moves is None:
        return text
    text += f"/{action.state}" if action.state != state else ""
    return text + ("".join(ARROWS[move] for move in action.moves) if with_moves else "")
