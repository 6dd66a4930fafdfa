"""Gives a declared's variables their names, and its updates an order."""

import sympy

from keras_nsr._core.symbols import substituted
from keras_nsr.routine.assignments import Assignments
from keras_nsr.routine.variables import Declarations, Update


def as_expressions(outputs: list[sympy.Basic], columns: set[str]) -> list[sympy.Basic]:
    """The outputs, with a plain symbol for each variable that they read: `state`, `state_`, ..."""
    read = set().union(*(output.atoms(sympy.Dummy) for output in outputs))
    taken = set(columns)
    in_order = sorted(read, key=lambda variable: variable.dummy_index)
    symbols = {variable: _unused_symbol(variable.name, taken) for variable in in_order}
    return [substituted(output, symbols) for output in outputs]


def as_assignments(
    outputs: list[sympy.Basic], declared: Declarations, columns: set[str]
) -> Assignments:
    """The updates and then the outputs. With several owners, a name starts with its owner's."""
    taken = set(columns)
    all_owners = {variable.owner for variable in declared.variables.values()} - {None}
    symbols, owners, notes = {}, {}, {}
    for dummy, (owner, note, _) in declared.variables.items():
        prefix = f"{owner}_" if owner and len(all_owners) > 1 else ""
        symbol = symbols[dummy] = _unused_symbol(prefix + dummy.name, taken)
        if owner:
            owners[symbol.name] = owner
        if note:
            notes[symbol.name] = note

    pending = list(declared.updates)
    output_names = []
    for index, output in enumerate(outputs):
        variable = sympy.Dummy()
        symbols[variable] = _unused_symbol(f"output{index if len(outputs) > 1 else ''}", taken)
        output_names.append(symbols[variable].name)
        pending.append(Update(variable, output, sympy.Dummy()))
    symbols |= {update.result: symbols[update.variable] for update in pending}
    starts = {
        symbols[dummy].name: substituted(variable.start, symbols)
        for dummy, variable in declared.variables.items()
        if variable.start is not None
    }
    formulas = _in_order(pending, symbols, taken)
    limits = [
        limit._replace(item=[substituted(column, symbols) for column in limit.item])
        for limit in declared.limits
    ]
    return Assignments(formulas, output_names, owners, notes, starts, declared.masked, limits)


def _in_order(
    updates: list[Update], symbols: dict[sympy.Dummy, sympy.Symbol], taken: set[str]
) -> dict[str, sympy.Basic]:
    """Overwrites a variable only once its old value has been read, or else has been copied."""
    symbols = dict(symbols)
    pending = {update: update.formula.free_symbols for update in updates}
    formulas = {}

    def is_ready(update: Update) -> bool:
        return not any(other.result in pending[update] for other in pending)

    def is_still_read(update: Update) -> bool:
        return any(update.variable in read for other, read in pending.items() if other != update)

    while pending:
        update = min(filter(is_ready, pending), key=is_still_read)
        symbol = symbols[update.variable]
        formula = substituted(update.formula, symbols)
        if is_still_read(update):
            copy = symbols[update.variable] = _unused_symbol(f"old_{symbol.name}", taken)
            formulas[copy.name] = symbol
        formulas[symbol.name] = formula
        del pending[update]
    return formulas


def _unused_symbol(name: str, taken: set[str]) -> sympy.Symbol:
    while name in taken:
        name += "_"
    taken.add(name)
    return sympy.Symbol(name)
