"""Models without a loop."""

import math
import subprocess

import keras
import numpy as np
import pytest
import sympy
from helpers import ROOT, numpy
from running import DIALECTS, FAILED, compiled, in_c, in_each_language, in_python, in_sql, model_of

from keras_nsr import NSR, Conditional, Exact, to_source
from keras_nsr.routine.nodes import Type, Variable
from keras_nsr.routine.operations import OPERATIONS, Kind
from keras_nsr.routine.printers import printed
from keras_nsr.routine.printers.statements import Function, Return
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.table import Table

A, B, C = sympy.symbols("x:3")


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


def test_keras_s_floor_division_and_remainder_are_printed():
    inputs = keras.Input((1,), dtype="int64")
    model = keras.Model(inputs, inputs // 12 * 100 + inputs % 12)
    assert "100 * (x0 // 12) + x0 % 12" in to_source(model, "python")
    assert [run(-13) for run in in_each_language(model, ["x0"]).values()] == [-189] * 3


def test_each_table_is_printed_once():
    key, first, second = Variable("key"), Variable("first"), Variable("second")
    pairs, squares = Table({(1,): (2, 3), (2,): (1, 4)}, "Pairs."), Table({(2,): (4,)}, "Squares.")
    steps = [(first, ("LookUp", pairs, 0, key)), (second, ("LookUp", pairs, 1, key))]
    total = ("Add", second, ("LookUp", pairs, 1, first), ("LookUp", squares, 0, first))
    model = keras.Sequential(
        [keras.Input((1,), dtype="int64"), Exact(Routine([key], [total], steps))]
    )
    for language in ("python", "c"):
        source = to_source(model, language)
        assert source.count("Pairs.") == source.count("Squares.") == 1
    for run in in_each_language(model, ["x0"]).values():
        assert [run(1), run(2), run(3)] == [11, FAILED, FAILED]


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_has_its_line_in_each_printer(name):
    """Against the value that its definition computes."""
    operation, columns = OPERATIONS[name], [Variable("a", is_input=True), Variable("b", Type.INT)]
    operands = [("Gt", x, 1) for x in columns] if operation.kind == Kind.LOGIC else columns
    node = (name, *operands[: operation.operands])
    (result,) = Routine(columns, [node]).run([np.array([[2.5]]), np.array([[2]])])
    expected = getattr(result, "holds", result).item()

    function, names = Function(columns, [Return([node])]), {}
    exec(printed(function, "python"), names)
    assert names["rule"](2.5, 2) == pytest.approx(expected)
    assert "return" in printed(function, "c")
    for dialect in DIALECTS:
        assert '"a"' in printed(function, "sql", dialect=dialect)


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
