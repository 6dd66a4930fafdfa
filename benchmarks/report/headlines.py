"""The README's figures."""

from statistics import mean

from benchmarks.report.tables import NotRun, Row, matching, table


def _rows(benchmark: str, pattern: str) -> list[Row]:
    if not (rows := [row for *_, row in matching(benchmark, pattern)]):
        raise NotRun
    return rows


def _mean(benchmark: str, pattern: str, field: str) -> float:
    return mean(row[field] for row in _rows(benchmark, pattern))


def _tally(benchmark: str, pattern: str, field: str = "solved") -> str:
    rows = _rows(benchmark, pattern)
    return f"{sum(row[field] for row in rows)} of {sum(row.get('seeds', 1) for row in rows)}"


def figures() -> str:
    greater, equal = (_mean("mnist", f"full {task} seed .+", "accuracy") for task in ("gt", "eq"))
    return table(
        ["Task", "Learned from", "Result"],
        [
            [
                "Which handwritten digit is greater; are two equal",
                "MNIST, comparison labels only",
                f"{greater:.2f}% and {equal:.2f}%, the second from a start that is set by hand. "
                "An MLP in the NSR's place scores the same, but does not harden",
            ],
            [
                "Long addition of handwritten numbers",
                "MNIST, the sums alone",
                f"{_tally('addition', 'large CNN.+', 'exact')} programs exact. With misreadings, "
                f"{_mean('addition', 'large CNN.+', 'at_15'):.1f}% of 15-digit sums are right",
            ],
            [
                "Seven loops over handwritten digits, such as the drawdown",
                "2 to 5 images, last answer only",
                f"{_tally('reading', 'MNIST, train, .+', 'exact')} programs exact on 1,000 images",
            ],
            [
                "Comparisons, arithmetic and a running maximum",
                "2,000 rows, by `fit`, hardened without labels",
                f"{_tally('drop_in', 'fit, .+')} runs exact at 1e6",
            ],
            [
                "The tasks of MIPS, a method that turns RNNs into code",
                "Sequences of 10 or 20 items",
                f"{_tally('mips', '.+')} exact on 1,000 items, on one seed. Search does most of "
                "the work. MIPS solves 32",
            ],
            [
                "Rules in tables, by `learn_rule`'s search",
                "2,000 rows",
                f"{_tally('tables', 'learn_rule, .+')} right on numbers 100 times as large",
            ],
        ],
    )
