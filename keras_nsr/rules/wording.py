"""A rule in the user's own terms: categories and classes as text, and times as times."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from sympy.core.relational import Relational
from sympy.printing.str import StrPrinter

from keras_nsr._core.symbols import Round, piecewise
from keras_nsr.search.table import Kind
from keras_nsr.search.values.target import Precision

Kinds = Mapping[sympy.Symbol, Kind]
Levels = Mapping[sympy.Symbol, Mapping[int, str]]  # for a column of text, the text of each code

_SECOND = 10**9
_HOUR = 3_600 * _SECOND
_UNITS = {"h": _HOUR, "min": 60 * _SECOND, "s": _SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 24 * _HOUR
_LISTED = 8  # entries of a table


def with_texts(formula: sympy.Basic, levels: Levels, classes: Sequence[str] | None) -> sympy.Basic:
    """With a symbol such as `'gold'` for each code. Its name is the text's `repr`."""
    replacements = {}
    for relation in formula.atoms(sympy.Eq, sympy.Ne):
        column, code = relation.args
        if column in levels and code.is_number:
            others = [text for other, text in levels[column].items() if other != code]
            if isinstance(relation, sympy.Ne) and len(others) == 1:
                replacements[relation] = sympy.Eq(column, _quoted(others[0]))
            else:
                text = _quoted(levels[column][int(code)])
                replacements[relation] = relation.func(column, text, evaluate=False)
    formula = formula.xreplace(replacements)
    if classes is None:
        return formula
    return piecewise(*((_quoted(classes[value]), test) for value, test in _cases(formula)))


def _quoted(text: str) -> sympy.Symbol:
    return sympy.Symbol(repr(text))


def _cases(formula: sympy.Basic) -> list[tuple[sympy.Basic, sympy.Basic]]:
    is_choice = isinstance(formula, sympy.Piecewise)
    return [tuple(case) for case in formula.args] if is_choice else [(formula, sympy.true)]


def lines(formula: sympy.Basic, kinds: Kinds, answer_kind: Kind) -> list[str]:
    """One for each branch."""
    divisions = formula.atoms(sympy.floor, sympy.ceiling, Round, sympy.Mod)
    formula = formula.xreplace({x: _division_in_time(x, kinds) for x in divisions})
    formula = formula.xreplace({r: _relation_in_time(r, kinds) for r in formula.atoms(Relational)})
    if not isinstance(formula, sympy.Expr):
        return [_text(formula)]
    cases = [(_text(_in_time(v, kinds, answer_kind)), test) for v, test in _cases(formula)]
    if len(cases) == 1:
        return [cases[0][0]]
    width = max(len(value) for value, _ in cases)
    tests = [f"if {_text(test)}" for _, test in cases[:-1]] + ["otherwise"]
    return [f"{value:{width}}  {test}" for (value, _), test in zip(cases, tests, strict=True)]


def tables_in(formula: sympy.Basic, levels: Levels) -> list[str]:
    """A line with the first entries of each table that it looks a number up in."""
    lines = []
    for call in sorted((x for x in formula.atoms(sympy.Function) if hasattr(x, "table")), key=str):
        texts, entries = levels.get(call.args[0], {}), list(call.table.entries.items())
        entries.sort(key=lambda entry: entry[1] if call.table.name == "rank" else entry[0])
        shown = [f"{texts.get(key, key)!r}: {float(n):.15g}" for (key,), (n,) in entries[:_LISTED]]
        more = f", and {len(entries) - _LISTED:,} more" * (len(entries) > _LISTED)
        lines.append(f"where {_text(call)} is {', '.join(shown)}{more}")
    return lines


class _Printer(StrPrinter):
    """Writes `Eq(tier, 'gold')`, where sympy would sort the text before the column."""

    def _print_Or(self, either: sympy.Or) -> str:  # noqa: N802
        return self._with_sets(either, sympy.Eq, "in", " | ") or super()._print_Or(either)

    def _print_And(self, both: sympy.And) -> str:  # noqa: N802
        return self._with_sets(both, sympy.Ne, "not in", " & ") or super()._print_And(both)

    def _with_sets(self, formula: sympy.Basic, test: Any, word: str, join: str) -> str | None:
        """With many tests of one column as one, if it has any."""
        by_column = defaultdict(list)
        for part in formula.args:
            if part.func == test and part.rhs.is_Atom:
                by_column[part.lhs].append(part)
        sets = {column: parts for column, parts in by_column.items() if len(parts) > 3}
        texts = [
            f"{self._print(column)} {word} {{{', '.join(sorted(str(x.rhs) for x in parts))}}}"
            for column, parts in sets.items()
        ]
        listed = {part for parts in sets.values() for part in parts}
        texts += [self._print(part) for part in formula.args if sets and part not in listed]
        return join.join(texts if len(texts) == 1 else [f"({text})" for text in texts])

    def _print_Relational(self, relation: Relational) -> str:  # noqa: N802
        is_text = relation.lhs.is_Symbol and relation.lhs.name[:1] in ("'", '"')
        return super()._print_Relational(relation.reversed if is_text else relation)

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:  # noqa: N802
        """A frame's columns are called 0, 1, ... by default, which would read as numbers."""
        return f"x[{symbol.name}]" if symbol.name.isdecimal() else symbol.name


def _text(formula: sympy.Basic) -> str:
    return _Printer({"full_prec": False}).doprint(formula)  # `str` pads a lone number with zeros


def _division_in_time(division: sympy.Expr, kinds: Kinds) -> sympy.Expr:
    """With a duration for its divisor, if it divides a time."""
    first, *others = division.args
    if not first.free_symbols or _time_degree(first, kinds) != 1:
        return division
    if isinstance(division, sympy.Mod):
        return sympy.Mod(first, sympy.Symbol(_duration_text(int(others[0]))), evaluate=False)
    rate, times = first.as_content_primitive()
    if rate.p != 1 or rate.q == 1:
        return division
    unit = sympy.Symbol(f"({_duration_text(rate.q)})")
    return division.func(times / unit, *others, evaluate=False)


def _relation_in_time(relation: Relational, kinds: Kinds) -> Relational:
    terms = [term for side in relation.args for term in sympy.Add.make_args(side)]
    if not any(_time_degree(term, kinds) == 1 for term in terms):
        return relation
    is_date = _count_of_dates(relation.lhs, kinds) or _count_of_dates(relation.rhs, kinds)
    kind = Kind.DATE if is_date else Kind.DURATION
    return relation.func(*(_in_time(side, kinds, kind) for side in relation.args), evaluate=False)


def _in_time(total: sympy.Expr, kinds: Kinds, kind: Kind) -> sympy.Expr:
    """A sum of this `kind`, with a time for each coefficient that stands for one."""
    if not kind.is_time and not any(kinds.get(s, kind).is_time for s in total.free_symbols):
        return total
    terms = []
    for term in sympy.Add.make_args(total):
        coefficient, rest = term.as_coeff_Mul()
        lacking = kind.is_time - _time_degree(rest, kinds)
        if rest == 1 and kind == Kind.DATE and not _count_of_dates(total, kinds):
            terms.append(sympy.Symbol(_date_text(int(coefficient))))
        elif abs(lacking) == 1 and coefficient:
            factor, nanoseconds = _factor_and_duration(abs(coefficient), lacking)
            duration = _duration_text(nanoseconds)
            unit = sympy.Symbol(duration if rest == factor == 1 else f"({duration})")
            terms.append(sympy.sign(coefficient) * factor * rest * unit**lacking)
        else:
            terms.append(term)
    return sympy.Add(*terms)


def _factor_and_duration(coefficient: sympy.Expr, power: int) -> tuple[sympy.Expr, int]:
    """`coefficient = factor * duration**power`, with whole nanoseconds and a short factor."""
    duration = _shortened(coefficient**power)
    if duration.is_Integer:
        return sympy.S.One, int(duration)
    units = map(sympy.Integer, (_DAY, *_UNITS.values()))
    options = [(_shortened(coefficient / unit**power), int(unit)) for unit in units]
    return min(options, key=lambda option: len(_text(option[0])))


def _shortened(number: sympy.Expr) -> sympy.Expr:
    """Without the last digits of a float, which a division may have changed."""
    if number.is_Integer:
        return number
    decimal = sympy.Rational(f"{float(number):.14g}")
    return decimal if decimal.is_Integer else sympy.Float(decimal)


def _time_degree(term: sympy.Expr, kinds: Kinds) -> int:
    """1 for a time, 0 for a plain number, -1 for a rate."""
    if term.is_Symbol:
        return int(kinds.get(term, Kind.NUMBER).is_time)
    if term.is_Pow:
        return int(term.exp) * _time_degree(term.base, kinds)
    if term.is_Function and not isinstance(term, sympy.Abs | sympy.Mod | sympy.Piecewise):
        return 0
    if isinstance(term, sympy.Piecewise):
        return max(_time_degree(value, kinds) for value, _ in term.args)
    degrees = [_time_degree(part, kinds) for part in term.args]
    return sum(degrees) if term.is_Mul else max(degrees, default=0)


def _count_of_dates(total: sympy.Expr, kinds: Kinds) -> sympy.Expr:
    """1 for a date, and 0 for the difference of two."""
    dates = [symbol for symbol in total.free_symbols if kinds.get(symbol) == Kind.DATE]
    return sympy.Add(*(total.coeff(date) for date in dates))


def _duration_text(nanoseconds: int) -> str:
    """In the largest unit of which it is a whole number. Up to three days read better as hours."""
    if nanoseconds % _DAY == 0 and nanoseconds // _DAY not in (0, 2, 3):
        return "1 day" if nanoseconds == _DAY else f"{nanoseconds // _DAY} days"
    name, unit = next(entry for entry in _UNITS.items() if nanoseconds % entry[1] == 0)
    return f"{nanoseconds // unit} {name}"


def _date_text(nanoseconds: int) -> str:
    text = str(np.datetime_as_string(np.datetime64(nanoseconds, "ns"), unit="auto"))
    return f"{text} UTC"


def rounding_text(precision: Precision) -> str:
    if precision.digits is not None:
        return f"{precision.digits} significant digits"
    decimals = precision.decimals or 0
    if precision.multiple > 1:
        return f"multiples of {precision.multiple * 10.0**-decimals:g}"
    if decimals > 0:
        return f"{decimals} decimal{'s' * (decimals > 1)}"
    return f"multiples of {10**-decimals:,}" if decimals else "whole numbers"
