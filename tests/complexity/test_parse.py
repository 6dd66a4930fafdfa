import math
import time

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nsr.complexity.formula import compute_numpy
from keras_nsr.complexity.growth import big_o
from keras_nsr.complexity.parse import parse

n, a, b = sympy.symbols("n a b")
PYTHON = {name: getattr(math, name) for name in ("log", "log2", "sqrt", "ceil", "floor")}


def combined(parts):
    pairs = ["({} + {})", "({} * {})", "({} / {})", "min({}, {})", "max({}, {})", "abs({} - {})"]
    singles = ["log(2 + {})", "log2(2 + {})", "sqrt({})", "({})**2", "({})**a", "({})**0.3"]
    return st.builds(str.format, st.sampled_from(pairs), parts, parts) | st.builds(
        str.format, st.sampled_from(singles), parts
    )


texts = st.recursive(st.sampled_from(["n", "n", "a", "2", "3", "0.1"]), combined, max_leaves=5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*n^2 + b", a * n**2 + b),
        ("-n^2", -(n**2)),
        (" n +\n 1 ", n + 1),
        ("1/2*n", n / 2),
        ("n // 2", sympy.floor(n / 2)),
        ("ln(n) + log(n, 3)", sympy.log(n) + sympy.log(n) / sympy.log(3)),
        ("ceiling(n/2) + Max(n, a)", sympy.ceiling(n / 2) + sympy.Max(n, a)),
        ("abs(2^n)", 2**n),
        ("2^(n^2)", 2 ** (n**2)),
    ],
)
def test_text_means_what_it_does_in_mathematics(text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize("name", ["E", "I", "N", "S", "pi", "oo", "beta", "gamma", "lambda"])
def test_no_name_is_a_constant(name):
    assert parse(f"{name}*n") == sympy.Symbol(name) * n


@settings(max_examples=100)
@given(texts)
def test_it_agrees_with_python_and_survives_printing(text):
    try:
        expected = eval(text, {**PYTHON, "n": 7, "a": 1.25})
        expression = parse(text)
    except ZeroDivisionError:
        return
    except ValueError as error:
        assert "too deeply" in str(error) or "too large" in str(error)
        return
    assert compute_numpy(expression, {"n": 7, "a": 1.25}) == pytest.approx(expected, abs=1e-7)
    assert parse(str(expression)) == expression


@pytest.mark.parametrize("text", ["exp(1)*n", "(n + 1)*(n + 2)*2", "0.1 + 0.2", "sqrt(sqrt(3))"])
def test_awkward_expressions_survive_printing(text):
    assert parse(str(parse(text))) == parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("print(n)", "`print` is an unknown function"),
        ("n.real", "attribute `.real`"),
        ("math.log(n)", "attribute `.log`"),
        ("n[0]", "Subscript"),
        ("n % 2", "Mod"),
        ("'n'", "only real numbers"),
        ("2j", "only real numbers"),
        ("log(x=n)", "without keywords"),
        ("sqrt(n, 2)", "one argument"),
        ("2n", "write products as"),
        ("n²", "character"),
        ("", "empty"),
        ("1/0", "divides by zero"),
        ("sqrt(-1)", "not a real number"),
        ("9**9**9", "tower"),
        ("n^n^n", "tower"),
        ("exp(exp(exp(n)))", "tower"),
        ("(n**99)**99", "exponent too large"),
        ("9**(99*99*n/n)", "exponent too large"),
        ("((9**99)**99)**99", "too large"),
        ("1e999", "too large"),
        ("sqrt(((a + b + n)**30 + 1)**2)", "too large when multiplied out"),
        ("-" * 400 + "n", "nested too deeply"),
        ("log(" * 20 + "n" + ")" * 20, "nested too deeply"),
        ("n + " * 10_000 + "n", "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_refused_at_once_with_its_cause(text, cause):
    start = time.process_time()
    with pytest.raises(ValueError, match=cause):
        parse(text)
    assert time.process_time() - start < 1


@pytest.mark.parametrize("text", [None, 3, b"n", n + 1])
def test_only_text_is_parsed(text):
    with pytest.raises(TypeError, match="must be a string"):
        parse(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", "1"),
        ("3 + 1/n", "1"),
        ("1000*n + n*log2(n)/1000", "n*log(n)"),
        ("n^0.01 + log(n)^3", "n^0.01"),
        ("log(n^2 + 1) + log(log(n))", "log(n)"),
        ("(n + 1)^2 - n^2", "n"),
        ("sqrt(4*n^3 + n)", "n^(3/2)"),
        ("n^1.58496 + n", "n^1.585"),
        ("n^50 + 2^(n + 1)", "2^n"),
        ("2^(2*n) + n*3^n", "4^n"),
        ("max(n, 100)*min(n, 100)", "n"),
        ("n*ceil(log2(n))", "n*log(n)"),
    ],
)
def test_the_leading_term(text, expected):
    assert big_o(parse(text)) == parse(expected)
