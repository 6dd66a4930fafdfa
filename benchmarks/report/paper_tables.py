"""The NSR paper's tables. The published figures are Faber and Wattenhofer's (ICML 2023)."""

import numpy as np

from benchmarks.report.comparisons import OPERATORS
from benchmarks.report.paper_runs import VARIANTS, cells, errors, number
from benchmarks.report.tables import load, table

# At 10, 1e3 and 1e7, in the order of `OPERATORS`. A dash is a cell missing from our copy.
TABLE_5 = {
    "MLP": [
        ".00 .01 .52",
        ".00 .01 .52",
        ".18 .47 .50",
        ".18 .42 .50",
        ".00 .02 .52",
        ".00 .09 .52",
    ],
    "NPU": [".75 – –", ".75 – –", ".40 – –", ".43 .50 .50", ".74 – –", ".83 .52 –"],
    "NALU": [
        ".00 .11 .52",
        ".00 .11 .52",
        ".45 .48 .50",
        ".38 .41 .50",
        ".00 .11 .52",
        ".00 .11 .52",
    ],
    "NAU": [".00 .00 –", ".00 .00 .00", ".33 .35 –", ".33 .35 –", ".00 .00 .00", ".00 .00 .00"],
    "NSR": [".00 .00 .00", ".00 .00 .00", ".00 – –", ".00 .00 .00", ".00 .00 .00", ".00 .00 .00"],
}
# At 2^3 and 2^9, for f and then g.
TABLE_6 = {
    "MLP+NALU": ("0.00 / 3.95", "4.78 / 26"),
    "MLP+NAU": ("1.46 / 103", "8.28 / 37"),
    "NALU+NALU": ("0.00 / 2.77", "25 / 205"),
    "NALU+NAU": ("7.28 / 66", "35 / 40"),
    "NAU+NALU": ("0.00 / 0.06", "25 / 148"),
    "NAU+NAU": ("7.19 / 94", "34 / 58"),
    "NSR+NALU": ("0.00 / 0.05", "0.04 / 0.21"),
    "NSR+NAU": ("1.75 / 24", "5.66 / 41"),
}
# For > and then ==.


def table5() -> str:
    return table(
        ["Task", "Model", "Published", *VARIANTS],
        (
            [
                f"`{op}`",
                model,
                " / ".join(published[i].replace(".", "0.").split()),
                *cells("table5", f"{model} {op}", 0, 2, 6),
            ]
            for i, op in enumerate(OPERATORS)
            for model, published in TABLE_5.items()
            if load("paper_table5")
        ),
    )


def table6() -> str:
    lines = []
    for i, function in enumerate("fg" if load("paper_table6") else ""):
        for condition in ("MLP", "NALU", "NAU", "NSR"):
            for branch in ("NALU", "NAC", "NAU"):
                model = f"{condition}+{branch}"
                published = TABLE_6.get(model, ("", ""))[i]
                found = cells("table6", f"{model} {function}", 0, -1, paper_only=branch != "NAU")
                lines.append([function, condition, branch, published, *found])
    return table(["Function", "Condition", "Branches", "Published", *VARIANTS], lines)


def largest_graphs() -> str:
    return table(
        ["Model", "Variant", "Median", "Worst", "Seeds with no error in any square"],
        (
            [
                model,
                title,
                number(np.median(found[:, -1, -1])),
                number(found[:, -1, -1].max()),
                f"{np.sum(~found.any(axis=(1, 2)))}/{len(found)}",
            ]
            for model in ("NEG", "IterGNN", "NSR")
            for title, variant in VARIANTS.items()
            if (found := errors("figure4a", model, variant)) is not None
        ),
    )
