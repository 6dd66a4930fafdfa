"""Models without a loop, against the models themselves and against exact fractions."""

import json
import math
import subprocess
from fractions import Fraction

import keras
import numpy as np
import pytest
import sympy
from helpers import ROOT, numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from running import FAILED, compiled, in_c, in_each_language, in_python, in_sql, model_of

from keras_nsr import NSR, Conditional, Exact, to_source
from keras_nsr.routine.routine import Routine

A, B, C = COLUMNS = sympy.symbols("x:3")
NAMES = ["a", "b", "c"]
INTEGERS = [0, 1, -1, 2, 7, 43, 100, -100, 2**31, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, 1.0, -1.0, 0.1, 0.2, 0.3, 2.5, -7.0, 1e15 + 1, 1e300, -1.7e308, math.inf, math.nan]
ODD_NAMES = [
    *["class", "int", "NULL", "select", "errno", "math", "max", "rule", "rule_max_double", "n"],
    *["", " ", "2nd", "a b", "a_b", "収入", "ﬁ", "fi", "é", "x²", "_", "is_missing", "size_t"],
    *['"; DROP TABLE t; --', "*/ exit(1); /*", "a\nimport os", "\\", "??/", "'", '"""', "{0}%s"],
]


def trees(conditions):
    """Random formulas in their saved form."""
    columns = st.sampled_from([["column", i] for i in range(3)])
    constants = st.sampled_from([1, -1, 2, 3, -5, 100, 0.43, -0.1, 2.5])

    def relations(values):
        names = st.sampled_from(["Gt", "Ge", "Lt", "Le", "Eq", "Ne"])
        return st.tuples(names, values, values | constants).map(list)

    def larger(values):
        names = st.sampled_from(["Add", "Add", "Mul", "Min", "Max"])
        return st.one_of(
            st.tuples(names, values, values | constants).map(list),
            st.tuples(st.just("Add"), values, values.map(lambda v: ["Mul", -1, v])).map(list),
            st.tuples(st.just("Abs"), values).map(list),
            st.tuples(st.just("Piecewise"), values, relations(values), values, st.just(True)).map(
                list
            ),
        )

    values = st.recursive(columns, larger, max_leaves=5)
    if not conditions:
        return values
    tests = relations(values)
    return tests | st.tuples(st.sampled_from(["And", "Or"]), tests, tests).map(list)


def from_tree(tree):
    """The trees above are in the format of 0.2.0, whose loader makes formulas of them."""
    layer = Exact.from_config({"formulas": json.dumps([tree]), "width": 3, "version": 2})
    return layer.routine.formulas(COLUMNS)[0]


formulas = (trees(conditions=True) | trees(conditions=False)).map(from_tree)


def rows_of(values, seed):
    picks = np.random.default_rng(seed).integers(len(values), size=(60, 3))
    picks[:20] %= 8  # the small ones
    return [[values[i] for i in row] for row in picks]


def exact_value(formula, row):
    decimals = {x: sympy.Rational(repr(float(x))) for x in formula.atoms(sympy.Float)}
    value = formula.xreplace({**decimals, **dict(zip(COLUMNS, map(sympy.Integer, row)))}).doit()  # noqa: B905
    return Fraction(value.p, value.q) if value.is_Rational else bool(value)


@settings(max_examples=40)
@given(formulas, st.lists(st.sampled_from(ODD_NAMES), min_size=3, max_size=3, unique=True))
def test_on_integers_each_language_is_exact_or_fails(formula, names):
    model = model_of([formula], "int64")
    runs = in_each_language(model, names, feature_names=names)
    for row in rows_of(INTEGERS, seed=0):
        expected = exact_value(formula, row)
        for language, run in runs.items():
            found = run(*row)
            if found is FAILED:
                assert language != "python" and max(map(abs, row)) > 100, (language, row)
            elif isinstance(found, float):
                assert found == pytest.approx(float(expected), rel=1e-15, abs=0), (language, row)
            else:
                assert found == expected, (language, row)


@settings(max_examples=40)
@given(formulas)
def test_on_floats_each_language_agrees_with_the_model_or_fails(formula):
    model, rows = model_of([formula], "float64"), rows_of(FLOATS, seed=1)
    answers = numpy(model(np.array(rows)))[:, 0]
    for language, run in in_each_language(model, NAMES, feature_names=NAMES).items():
        for row, expected in zip(rows, answers, strict=True):
            found = run(*row)
            if found is FAILED or math.isnan(found):
                assert not all(abs(value) < 100 for value in row), (language, row)
            else:
                assert found == expected, (language, row)


def test_a_comparison_of_sums_is_true_beyond_int64():
    model = model_of([A + B > C], "int64")
    for run in (in_python(model), in_c(model)):
        assert run(2**62, 2**62, 2**63 - 1) is True
    assert in_sql(model, ["x0", "x1", "x2"])(2**62, 2**62, 2**63 - 1) is FAILED
    assert in_c(model_of([A - B > C], "uint64"))(2**64 - 1, 1, 2**64 - 3) is True
    assert in_c(model_of([A - B > -1], "uint64"))(0, 1, 0) is False


def test_an_integer_is_compared_with_a_float_without_rounding():
    inputs = [keras.Input((1,), dtype=dtype) for dtype in ("int64", "float64")]
    for formula, expected in [(A > B, True), (B > A, False), (sympy.Eq(A, B), False)]:
        model = keras.Model(inputs, Exact.of([formula], 2)(inputs))
        runs = in_each_language(model, ["x0", "x1"]).values()
        assert [run(2**53 + 1, 2.0**53) for run in runs] == [expected] * 3


@pytest.mark.parametrize("relation", [sympy.Gt, sympy.Ge, sympy.Lt, sympy.Eq, sympy.Ne])
@pytest.mark.parametrize("constant", [0.1, 0.7])  # whose float32s are above it and below it
def test_a_float32_equals_the_decimal_that_it_prints_as(relation, constant):
    model = model_of([relation(A, constant)], "float32", width=1)
    narrow = np.float32(constant)
    values = [constant, *map(float, [narrow, *np.nextafter(narrow, np.float32([0, 1]))])]
    expected = numpy(model(np.float32(values)[:, None]))[:, 0].tolist()
    for run in in_each_language(model, ["x0"]).values():
        assert list(map(run, values)) == expected


def test_layers_of_keras_in_a_hardened_model_are_printed():
    inputs = keras.Input((2,))
    branches = keras.layers.Dense(3), keras.layers.Dense(3)
    scores = Conditional(Exact.of([A > B], 2), *branches, select=True)(inputs)
    x = np.random.default_rng(0).integers(-9, 9, (30, 2)).astype("float32")
    for classes in (scores, keras.layers.Dense(3)(inputs)):
        model = keras.Model(inputs, keras.ops.argmax(classes, axis=-1))
        for run in in_each_language(model, ["x0", "x1"]).values():
            assert [run(*row) for row in x.tolist()] == numpy(model(x)).tolist()


def test_a_quotient_keeps_its_remainder_and_zero_divides_nothing():
    model = model_of([sympy.Eq(B, 0) | (A / B > 1.4)], "int64")
    for run in in_each_language(model, ["x0", "x1", "x2"]).values():
        assert [run(3, 2, 0), run(2, 3, 0), run(3, 0, 0)] == [True, False, True]
    for run in in_each_language(model_of([A / B > 1.4], "int64"), ["x0", "x1", "x2"]).values():
        assert run(3, 0, 0) is FAILED


def test_a_division_in_the_branch_not_taken_has_no_effect():
    guarded = sympy.Piecewise((A / B, sympy.Ne(B, 0)), (0, True))
    unguarded = sympy.Piecewise((A / B, A > 0), (0, True))
    for value, at_zero in [(guarded, False), (unguarded, FAILED)]:
        model = model_of([sympy.Gt(value, 1, evaluate=False)], "float64", width=2)
        for run in in_each_language(model, ["x0", "x1"]).values():
            assert [run(3.0, 2.0), run(-2.0, 0.0), run(2.0, 0.0)] == [True, False, at_zero]


def test_a_nan_in_the_branch_not_taken_has_no_effect():
    model = keras.saving.load_model(ROOT / "saved_models/piecewise.keras")
    for run in in_each_language(model, "abcde", feature_names=list("abcde")).values():
        assert run(2.0, 1.0, math.nan, math.nan, 1.0) == 5
        assert run(math.nan, 1.0, 1.0, 1.0, 1.0) is FAILED


def test_it_reads_as_if_written_by_hand():
    model = model_of([A > 0.43 * B], "int64", width=2)
    options = {"feature_names": ["debt", "Net income"], "name": "is_risky"}
    python, c = (to_source(model, language, **options) for language in ("python", "c"))
    assert "def is_risky(debt, Net_income):" in python
    assert "return 100 * debt > 43 * Net_income\n" in python
    assert "bool is_risky(int64_t debt, int64_t net_income) {" in c


def test_intermediate_results_keep_their_names_except_in_sql():
    gap = sympy.Symbol("r")
    inputs = keras.Input((2,), dtype="int64")
    model = keras.Model(
        inputs, Exact(Routine.of([A, B], [gap * gap + gap], {gap: abs(A - B)}))(inputs)
    )
    assert "r = abs(x0 - x1)" in to_source(model, "python")
    assert [run(3, 5) for run in in_each_language(model, ["x0", "x1"]).values()] == [6] * 3


def test_several_outputs():
    model = model_of([A + B, A * C], "int64")
    assert in_python(model)(2, 3, 4) == (5, 8)
    assert in_c(model)(2, 3, 4, [0], [0]) == ([5], [8])
    with pytest.raises(ValueError, match="several outputs"):
        to_source(model, "sql")


def test_c_aborts_with_the_cause_by_default(tmp_path):
    main = "int main(void) { return rule(INT64_MAX, 1, 0) > 0; }\n"
    program = compiled(to_source(model_of([A + B], "int64"), "c") + main, tmp_path)
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode < 0 and "overflows int64_t" in done.stderr


@pytest.mark.parametrize(
    ("language", "options", "cause"),
    [
        ("rust", {}, "`language`"),
        ("python", {"name": "lambda"}, "`name`"),
        ("c", {"name": "f(); int g"}, "`name`"),
        ("python", {"feature_names": ["a"]}, "1 names for 3 columns"),
        ("sql", {"feature_names": ["a", "A", "c"]}, "'a' and 'A'"),
        ("sql", {"feature_names": ["a\0", "b", "c"]}, "NUL"),
        ("sql", {"dialect": "klingon"}, "klingon"),
        ("sql", {"dialect": "mysql"}, "'duckdb', 'postgres'.*'mysql'"),
    ],
)
def test_bad_arguments_are_named(language, options, cause):
    with pytest.raises(ValueError, match=cause):
        to_source(model_of([A > B], "float64"), language, **options)


def test_an_operation_that_cannot_be_printed_is_named():
    class Erf(keras.layers.Identity):
        def formula(self, inputs):
            return [sympy.erf(value) for value in inputs]

    with pytest.raises(ValueError, match="erf"):
        to_source(keras.Sequential([keras.Input((1,)), Erf()]), "c")


def test_only_what_is_hardened_is_printed():
    with pytest.raises(ValueError, match="'soft'.*harden"):
        to_source(keras.Sequential([keras.Input((2,)), NSR(name="soft")]), "python")
    with pytest.raises(TypeError, match="hardened model"):
        to_source("a > b", "python")


@pytest.mark.parametrize("logits", [[709.5, 709.6], [-744.0, -745.0]])
def test_a_softmax_fails_where_its_sum_is_out_of_range(logits):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Softmax()])
    python, c = in_python(model), in_c(model)
    assert python(0.0, np.log(3)) == pytest.approx((0.25, 0.75))
    assert python(*logits) is c(*logits, [0], [0]) is FAILED


def test_a_model_that_acts_on_each_step_says_so():
    model = keras.Sequential([keras.Input((None, 1)), keras.layers.ReLU()])
    assert "x0 is one step's value" in to_source(model, "python")
