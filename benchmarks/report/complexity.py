"""`fit_complexity` against the `big_O` package."""

from benchmarks.report.tables import Row, load, matching, table

FIELDS = {
    "right": "`fit_complexity`",
    "big_o_right": "`big_O`",
    "right_or_alternative": "Ours, or listed as an alternative",
    "ambiguous": "Flagged ambiguous",
}


def _percent(rows: list[Row], field: str) -> str:
    return f"{100 * sum(row[field] for row in rows) / sum(row['series'] for row in rows):.0f}"


def by_condition() -> str:
    groups: dict[str, list[Row]] = {}
    found = list(matching("complexity_fit", r"(.+), (.+), (.+)"))
    for part, name in enumerate(("Sizes", "Noise", "Law")):
        for *condition, row in found:
            groups.setdefault(f"{name}: {condition[part]}", []).append(row)
    groups |= {"All": [row for *_, row in found]} if found else {}
    return table(
        ["Series", "Count", *FIELDS.values()],
        (
            [name, sum(row["series"] for row in rows), *(_percent(rows, f) for f in FIELDS)]
            for name, rows in groups.items()
        ),
    )


def by_law() -> str:
    rows = list(load("complexity_fit").values())
    laws = list(rows[0]["right_by_law"]) if rows else []

    def percent(field: str, law: str) -> str:
        series = sum(row["series"] for row in rows) / len(laws)
        return f"{100 * sum(row[f'{field}_by_law'][law] for row in rows) / series:.0f}"

    return table(
        ["", *(f"`{law}`" for law in laws)],
        ([FIELDS[f], *(percent(f, law) for law in laws)] for f in ("right", "big_o_right") if rows),
    )


def real_timings() -> str:
    lines = []
    for name, row in load("real_timings").items():
        verdict = "right" if row["right"] else "an alternative" if row["named"] else "missed"
        lines.append([name, f"`{row['answer']}`", verdict, "yes" if row["doubted"] else ""])
    return table(["Timed", "Answer", "The true law is", "In doubt"], lines)
