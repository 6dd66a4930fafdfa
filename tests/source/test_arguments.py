"""What callers pass to printed Python, and how they compile printed C."""

import platform
import re
import subprocess
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import sympy
from running import FAILED, compiled, in_c, in_python, model_of

from keras_nsr import Exact, NAUCell, to_source
from keras_nsr.routine.printers import c_names

A, B, C, D = sympy.symbols("x:4")


@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.int32(50_000), 2_500_050_000),
        (np.uint8(200), 40_200),
        (np.array(200, "uint8"), 40_200),
        (np.True_, 2),
        (np.float16(300), 90_300),
        (np.float32(12345.25), 12345.25 * 12346.25),
        (np.longdouble(2.5), 8.75),
        (Decimal("0.1"), 0.1 * 0.1 + 0.1),
        (Decimal(2**60 + 1), (2**60 + 1) * (2**60 + 2)),
        (Fraction(1, 2), 0.75),
    ],
    ids=repr,
)
def test_python_computes_in_its_own_numbers(dtype, value, expected):
    found = in_python(model_of([A * B + C], dtype))(value, value, value)
    assert found == expected and type(found) in (int, float)


@pytest.mark.parametrize(
    "value",
    [
        *["9", b"9", np.str_("9"), 1j, np.complex64(1), [1], np.ones(1), np.timedelta64(1, "ns")],
        *[None, pd.NA, np.ma.masked, Decimal("NaN"), np.float32("nan")],
    ],
    ids=repr,
)
def test_python_refuses_what_is_no_number(value):
    assert in_python(model_of([A > B], "float64"))(value, value, "not read") is FAILED


def test_python_converts_or_refuses_the_items_of_a_list():
    cell = NAUCell(1, unit=Exact.of([A + B], 2))
    run = in_python(keras.Sequential([keras.Input((None, 1)), keras.layers.RNN(cell)]))
    assert run(np.full(3, 100, "int8")) == 300
    assert run([Decimal("0.5"), np.True_, 1]) == 2.5
    assert run(["9", "10"]) is FAILED


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("standard", ["c11", "gnu17"])
def test_c_rounds_a_product_before_it_adds(compiler, standard):
    flags = ["-O2", f"-std={standard}"]
    if platform.machine() == "x86_64":
        cpu = Path("/proc/cpuinfo")
        if not cpu.exists() or "fma" not in cpu.read_text().split():
            pytest.skip("there is no fused multiply-add")
        flags.append("-march=native")
    run = in_c(model_of([A * B + C], "float64"), compiler, flags)
    rows = np.random.default_rng(0).uniform(0, 100, (100, 3)).tolist()
    assert [run(*row) for row in rows] == [a * b + c for a, b, c in rows]


def test_c_refuses_fast_math(tmp_path):
    with pytest.raises(AssertionError, match="error.*-ffast-math would"):
        compiled(to_source(model_of([A > B], "float64"), "c"), tmp_path, "-c", "-ffast-math")


def test_c_adds_a_choice_of_constants_in_64_bits():
    fees = [sympy.Piecewise((2 * 10**9, x > 0), (1, True)) for x in (A, B)]
    assert in_c(model_of([sum(fees)], "int64"))(1, 1, 0) == 4 * 10**9


@pytest.mark.parametrize("name", ["log10", "remove", "y1", "sqrtf", "FILE", "M_PI", "uint8_t"])
def test_c_keeps_clear_of_the_names_in_its_headers(name, tmp_path):
    model = model_of([A > B], "int64")
    with pytest.raises(ValueError, match="`name`"):
        to_source(model, "c", name=name)
    source = to_source(model, "c", feature_names=[name, "b", "c"])
    assert f"int64_t {name}," not in source
    compiled(source, tmp_path, "-c", "-std=gnu17")


@pytest.mark.exhaustive
def test_every_name_that_the_headers_declare_is_known(tmp_path):
    """Of all the words in them, the compiler must accept each other one as a function's name."""
    includes = "".join(f"#include <{header}.h>\n" for header in c_names.HEADERS)
    text = compiled(includes, tmp_path, "-E", "-dD", "-P", "-std=gnu2x").read_text()
    free = {word for word in re.findall(r"\b[A-Za-z]\w*", text) if not c_names.is_reserved(word)}
    source = includes + "".join(f"struct own *{word}(char, char, char);\n" for word in free)
    command = ["cc", "-std=gnu2x", "-fsyntax-only", "-w", "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert free and not done.returncode, done.stderr
