"""`fit_complexity` against the `big_O` package."""

from benchmarks.report.tables import NotRun, Row, load, matching, table

METHODS = {"ours": "`fit_complexity`", "big_O": "`big_O`"}
DOUBTS = {
    "right_or_alternative": "Ours, or listed as an alternative",
    "ambiguous": "Flagged ambiguous",
}


def _series(rows: list[Row]) -> int:
    return sum(row["series"] for row in rows)


def _percent(rows: list[Row], field: str) -> str:
    return f"{100 * sum(row[field] for row in rows) / _series(rows):.0f}"


def _groups(method: str) -> dict[str, list[Row]]:
    """A method's rows under each condition, and then all of them."""
    groups: dict[str, list[Row]] = {}
    found = list(matching("complexity_fit", rf"{method}, (.+), (.+), (.+)"))
    if not found:
        raise NotRun
    for part, name in enumerate(("Sizes", "Noise", "Law")):
        for *condition, row in found:
            groups.setdefault(f"{name}: {condition[part]}", []).append(row)
    groups["All"] = [row for *_, row in found]
    return groups


def by_condition() -> str:
    theirs = _groups("big_O")
    lines = []
    for name, ours in _groups("ours").items():
        right = [_percent(ours, "right"), _percent(theirs[name], "right")]
        doubts = [_percent(ours, field) for field in DOUBTS]
        lines.append([name, _series(ours), *right, *doubts])
    return table(["Series", "Count", *METHODS.values(), *DOUBTS.values()], lines)


def by_law() -> str:
    lines = []
    for method, title in METHODS.items():
        rows = _groups(method)["All"]
        laws = list(rows[0]["right_by_law"])
        series_of_a_law = _series(rows) / len(laws)
        right = [sum(row["right_by_law"][law] for row in rows) for law in laws]
        lines.append([title, *(f"{100 * count / series_of_a_law:.0f}" for count in right)])
    return table(["", *(f"`{law}`" for law in laws)], lines)


def real_timings() -> str:
    lines = []
    for name, row in load("real_timings").items():
        verdict = "right" if row["right"] else "an alternative" if row["named"] else "missed"
        lines.append([name, f"`{row['answer']}`", verdict, "yes" if row["doubted"] else ""])
    return table(["Timed", "Answer", "The true law is", "In doubt"], lines)
