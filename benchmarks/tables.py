"""`learn_rule` beside a decision tree, RIPPER and Operon, on fresh random rules of each kind.

Each learns from 2,000 rows. It is tested on 2,000 more, and on 2,000 with numbers 100 times as
large. A number counts as right within 0.1% or a cent. The baselines need the `baselines` extra.
"""

import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import keras_nsr
from benchmarks import log_tasks
from benchmarks.harness import Results
from benchmarks.table_tasks import AMOUNTS, COUNTS, GROUPS, KINDS, Function, Kind, table

ROWS = 2000
LOGS, STEPS = 10, 100
Method: TypeAlias = Callable[[pd.DataFrame, np.ndarray, int], Function]


def prepared(x: pd.DataFrame) -> pd.DataFrame:
    """For the baselines: no ID and no note, a column for each group and for the gaps, and numbers
    for the product and the parts of the time.
    """
    flags = {group: x.group == group for group in GROUPS} | {"no_extra": x.extra.isna()}
    at = x["at"].dt
    numbers = {"extra": x.extra.fillna(0), "product": x["product"].str[1:]}
    numbers |= {"year": at.year, "month": at.month, "weekday": at.day_of_week, "hour": at.hour}
    return x[COUNTS + AMOUNTS].assign(**numbers, **flags).astype(float)


def ours(x: pd.DataFrame, y: np.ndarray, seed: int) -> Function:
    return keras_nsr.learn_rule(x, y, seed=seed).predict


def tree(x: pd.DataFrame, y: np.ndarray, seed: int) -> Function:
    kind = DecisionTreeRegressor if y.dtype.kind == "f" else DecisionTreeClassifier
    model = kind(random_state=seed).fit(prepared(x), y)
    return lambda t: model.predict(prepared(t))


def ripper(x: pd.DataFrame, y: np.ndarray, seed: int) -> Function:
    """One set of rules for each class but the commonest."""
    from wittgenstein import RIPPER

    commonest, *others = pd.Series(y).value_counts().index
    models = [RIPPER(random_state=seed, n_discretize_bins=20) for _ in others]
    for model, label in zip(models, others, strict=True):
        model.fit(prepared(x), (y == label).astype(int), pos_class=1)
    return lambda t: np.select(
        [np.array(m.predict(prepared(t))) for m in models], others, commonest
    )


def operon(x: pd.DataFrame, y: np.ndarray, seed: int) -> Function:
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,fmin,fmax,sqrt,log,constant,variable",
        optimizer_iterations=5,
        max_length=30,
        max_time=5,
        n_threads=1,
        random_state=seed,
    )
    model.fit(prepared(x).to_numpy(), y)
    return lambda t: model.predict(prepared(t).to_numpy())


def methods_for(y: np.ndarray) -> dict[str, Method]:
    third = {"Operon": operon} if y.dtype.kind == "f" else {"RIPPER": ripper}
    return {"learn_rule": ours, "tree": tree, **third}


def share_right(predicted: np.ndarray, y: np.ndarray) -> float:
    is_right = np.isclose(predicted, y, 1e-3, 0.01) if y.dtype.kind == "f" else predicted == y
    return float(is_right.mean())


def row(kind: Kind, method: Method, seeds: range) -> dict[str, Any]:
    near, far, seconds = [], [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        truth, x = kind.draw(rng), table(ROWS, rng)
        y = np.where(rng.random(ROWS) < kind.errors, rng.permutation(truth(x)), truth(x))
        began = time.process_time()
        predict = method(x, y, seed)
        seconds.append(time.process_time() - began)
        for shares, test in ((near, table(ROWS, rng)), (far, table(ROWS, rng, scale=100))):
            shares.append(share_right(predict(test), truth(test)))
    return {
        "in_range": round(100 * statistics.mean(near), 1),
        "extrapolating": round(100 * statistics.mean(far), 1),
        "solved": sum(a == b == 1 for a, b in zip(near, far, strict=True)),
        "seeds": len(seeds),
        "median_seconds": round(statistics.median(seconds), 2),
        "most_seconds": round(max(seconds), 1),
    }


def log_row(draw: Callable[[log_tasks.Rng], log_tasks.Step], seeds: range) -> dict[str, Any]:
    solved, exact, seconds = 0, 0, []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        step = draw(rng)
        x = log_tasks.log(step, LOGS, STEPS, rng)
        began = time.process_time()
        rule = keras_nsr.learn_rule(x, "answer", order="day", group="account", seed=seed)
        seconds.append(time.process_time() - began)
        tests = log_tasks.log(step, 2, 10 * STEPS, rng), log_tasks.log(step, 2, STEPS, rng, 100)
        solved += all(share_right(rule.predict(t), t.answer.to_numpy()) == 1 for t in tests)
        exact += rule.exact
    median = round(statistics.median(seconds), 2)
    return {"solved": solved, "exact": exact, "seeds": len(seeds), "median_seconds": median}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results, rng = Results("tables", __doc__), np.random.default_rng(0)
    for name, kind in KINDS.items():
        for title, method in methods_for(kind.draw(rng)(table(10, rng))).items():
            key = f"{title}, {name}"
            results.measure(key, row, kind, method, results.seeds(), kept=method is not ours)
    for name, draw in log_tasks.KINDS.items():
        results.measure(f"log, {name}", log_row, draw, results.seeds())
