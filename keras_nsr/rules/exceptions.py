"""The rows that break a rule, in the kind of table that they came in."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from keras_nsr._core.columns import is_frame


def listed(x: Any, rows: np.ndarray, expected: np.ndarray, actual: np.ndarray) -> Any:
    added = {"row": rows, "expected": expected, "actual": actual}
    if not is_frame(x):
        return np.rec.fromarrays(
            list(added.values()), [(name, a.dtype) for name, a in added.items()]
        )
    if nw.dependencies.is_pandas_like_dataframe(x):
        del added["row"]  # the index says more
        return x.iloc[rows].assign(**_under_free_names(added, list(x.columns)))
    frame = nw.from_native(x, eager_only=True)
    series = [
        nw.new_series(name, _as_series_values(values), backend=frame.implementation)
        for name, values in _under_free_names(added, frame.columns).items()
    ]
    return frame[rows.tolist(), :].with_columns(*series).to_native()


def _as_series_values(values: np.ndarray) -> Any:
    return values.tolist() if values.dtype == object else values


def _under_free_names(added: dict[str, np.ndarray], taken: list[str]) -> dict[str, np.ndarray]:
    renamed = {}
    for name, values in added.items():
        while name in taken:
            name += "_"
        renamed[name] = values
    return renamed
