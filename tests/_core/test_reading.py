"""Values are kept whole on the way in, or refused by column."""

import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nsr._core.arrays import as_arrays
from keras_nsr._core.columns import named_columns, read_column

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
LARGE = 2**53 + 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([Decimal(10**18 + 1), 2], [10**18 + 1, 2]),
        ([Fraction(2 * LARGE, 2), True], [LARGE, 1]),
        ([Decimal("19.99"), Fraction(1, 4), 2**60], [19.99, 0.25, 2**60]),
        ([np.uint64(2**63 + 1), np.int64(3)], [2**63 + 1, 3]),
        (pd.Series([LARGE, 1], dtype="Int64"), [LARGE, 1]),
        (pl.Series([Decimal(LARGE), Decimal(1)]), [LARGE, 1]),
        (pa.chunked_array([[LARGE], [1]]), [LARGE, 1]),
        (pd.DataFrame({"a": [LARGE, 1]}), [LARGE, 1]),
    ],
)
def test_values_are_kept(values, expected):
    assert read_column("Column 'a'", values).tolist() == expected


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([np.int64(LARGE), 0.5], f"cannot hold {LARGE} in row 0"),
        ([0.5, Decimal(LARGE)], f"cannot hold {LARGE} in row 1"),
        ([Decimal("0.1000000000000000001")], "cannot hold"),
        ([Fraction(1, 3)], "cannot hold 1/3"),
        ([np.uint64(2**63), -1], "int64 cannot"),
        ([Decimal("NaN")], "NaN in row 0"),
        (pl.Series([LARGE, None]), "missing value.*row 1"),
        (pa.chunked_array([[LARGE, None]]), "missing value.*row 1"),
    ],
)
def test_what_would_be_rounded_is_refused(values, cause):
    with pytest.raises(ValueError, match=f"Column 'a'.*{cause}"):
        read_column("Column 'a'", values)


@given(st.lists(st.integers(-(2**65), 2**65) | st.floats(-1e30, 1e30), min_size=1, max_size=4))
def test_a_mixed_list_is_whole_or_refused(values):
    for read in (lambda: read_column("x", values), lambda: as_arrays("x", [values])[0]):
        try:
            found = read().tolist()
        except ValueError:
            assert any(isinstance(value, int) and abs(value) > 2**53 for value in values)
        else:
            assert found == values


@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_becomes_one_array_that_holds_it(frame):
    signed, unsigned = np.array([-LARGE, 1]), np.array([LARGE, 2], "uint64")
    assert as_arrays("x", frame({"a": signed, "b": unsigned})).tolist() == [[-LARGE, LARGE], [1, 2]]
    with pytest.raises(ValueError, match="Column 'b'.*rounded"):
        as_arrays("x", frame({"a": signed, "b": unsigned + np.uint64(2**63)}))
    with pytest.raises(ValueError, match="Column 'a'.*rounded"):
        as_arrays("x", frame({"a": signed, "b": [0.5, 1.5]}))


@pytest.mark.parametrize("frame", FRAMES)
def test_times_are_in_utc(frame):
    noon = datetime.datetime(2026, 1, 1, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    ((name, column),) = named_columns(frame({"when": [noon]}))
    assert (name, read_column(name, column)[0]) == ("when", np.datetime64("2026-01-01T10:00"))
