"""Programs that are learned from images or tokens."""

from collections import defaultdict
from statistics import median

from benchmarks.report.tables import Row, count, matching, spread, table

DIGITS_GOAL = 98.5
# Percent of the sums of 4, 15 and 100 digits. The first two are from DeepProofLog's Table 1.
PUBLISHED_ADDITION = {
    "A-NeSI, program given": (92.6, 75.9, ""),
    "DeepProofLog, program given": (94.0, 80.8, 37.8),
    "DSL, program learned": (88.9, 64.1, ""),
}
_HEADER = ["Task", "Exact", "Digits right, %", "Median seconds", "Slowest"]
NSIL = ("NSIL, as published", "", 98.44, 0.55, 3.96)


def _by_name(benchmark: str, pattern: str) -> dict[str, list[Row]]:
    """The seeds' rows, by the pattern's one group."""
    groups = defaultdict(list)
    for name, row in matching(benchmark, rf"{pattern}, seed \d+"):
        groups[name].append(row)
    return groups


def _title(name: str) -> str:
    return name.capitalize() if name.replace(" ", "").isalnum() else f"`{name}`"


def _digits(rows: list[Row]) -> str:
    """Nothing for a task that tells only two kinds of image apart."""
    return spread(rows, "digits") if median(row["symbols"] for row in rows) > 2 else ""


def _summary(name: str, rows: list[Row]) -> list[str]:
    exact = f"{sum(row['exact'] for row in rows)}/{len(rows)}"
    seconds = [row["seconds"] for row in rows]
    return [_title(name), exact, _digits(rows), f"{median(seconds):.0f}", f"{max(seconds):.0f}"]


def by_fit() -> str:
    groups = _by_name("reading", "MNIST, fit, (.+)")
    return table(_HEADER, (_summary(*group) for group in groups.items()))


def by_train() -> str:
    lines = []
    for name, rows in _by_name("reading", "MNIST, (?:train|open), (.+)").items():
        good = sum(row["exact"] and row["digits"] >= DIGITS_GOAL for row in rows)
        lines.append([*_summary(name, rows), f"{good}/{len(rows)}"])
    return table([*_HEADER, f"Exact, with {DIGITS_GOAL}% of the digits"], lines)


def sums() -> str:
    names = {"train": "Our CNN, with distortions", "NSIL's CNN": "NSIL's CNN, without"}
    lines = [
        [
            names[name],
            len(rows),
            *(spread(rows, f) for f in ("digits", "error_at_10", "error_at_100")),
        ]
        for name, rows in _by_name("reading", "MNIST, (.+), sum").items()
    ]
    header = ["Reader", "Seeds", "Digits right, %", "Mean error at 10 images", "At 100"]
    return table(header, lines and [*lines, NSIL])


def fashion() -> str:
    def yes(flag: bool) -> str:
        return "yes" if flag else "no"

    return table(
        ["Trained by", "Task", "Exact", "Warned", "Symbols", "Classes right, %"],
        (
            [
                f"`{way}`",
                _title(name),
                yes(row["exact"]),
                yes(row["warned"]),
                row["symbols"],
                _digits([row]),
            ]
            for way, name, row in matching("reading", r"Fashion-MNIST, (\w+), (.+), seed 0")
        ),
    )


def addition() -> str:
    lines = [
        [
            f"Ours, {name}",
            *(spread(rows, f"at_{n}", 1) for n in (4, 15, 100)),
            spread(rows, "seconds", 0),
        ]
        for name, rows in _by_name("addition", "(LeNet|large CNN)").items()
    ]
    published = [[name, *scores, ""] for name, scores in PUBLISHED_ADDITION.items()]
    return table(["System", "4 digits", "15", "100", "Seconds"], lines and lines + published)


def given() -> str:
    lines = []
    for seed, row in matching("addition", r"given, seed (\d+)"):
        ours, other = row["ours"], row["ABLkit"]
        ratio = f"{other['seconds'] / ours['seconds']:.1f}"
        lines.append(
            [seed, ours["seconds"], ours["accuracy"], other["seconds"], other["accuracy"], ratio]
        )
    return table(["Seed", "Ours, s", "Sums right, %", "ABLkit, s", "Sums right, %", "Ratio"], lines)


def tokens() -> str:
    rows = matching("tokens", "(.+)")
    lines = ([_title(name), count(row), row["seconds"]] for name, row in rows)
    return table(["Language", "Exact at length 500", "Mean seconds"], lines)
