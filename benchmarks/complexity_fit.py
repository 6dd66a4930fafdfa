"""`fit_complexity` against the `big_O` package: how often each names the law behind noisy timings.

Both get the same seeded series. `big_O` gets each in three units and is scored in the one that
suits it best over the whole row, because its preference for simple laws is an absolute threshold.
Its `Polynomial` counts as right if the exponent is within 0.1 of the true power, and its
`Exponential` whatever the base; the same allowances apply to `fit_complexity`.
"""

import time
import warnings
import zlib
from typing import Any

import big_o
import numpy as np
import sympy

from benchmarks.harness import Results
from keras_nsr.complexity.fit import fit_complexity

N = sympy.Symbol("n")
# Each law's leading term, its power if it is a plain one, and the next term below it.
LAWS = {
    "1": (sympy.S.One, 0.0, sympy.S.One),
    "log n": (sympy.log(N), None, sympy.S.One),
    "sqrt n": (sympy.sqrt(N), 0.5, sympy.S.One),
    "n": (N, 1.0, sympy.S.One),
    "n log n": (N * sympy.log(N), None, N),
    "n^1.585": (N**1.585, 1.585, N),
    "n^2": (N**2, 2.0, N),
    "n^3": (N**3, 3.0, N**2),
    "2^n": (2**N, None, N),
}
# Sizes for most laws, and for the exponential one.
RANGES = {
    "wide": (np.geomspace(10, 100_000, 20).round(), np.arange(5.0, 25)),
    "even": (np.linspace(100, 100_000, 10).round(), np.arange(4.0, 24, 2)),  # big_O's default
    "narrow": (np.linspace(100, 1000, 10).round(), np.arange(10.0, 20)),
}
NOISES = ("1%", "5%", "20%", "5% and outliers", "additive")
BIG_O_CLASSES = {
    "Constant": "1",
    "Logarithmic": "log n",
    "Linear": "n",
    "Linearithmic": "n log n",
    "Quadratic": "n^2",
    "Cubic": "n^3",
    "Exponential": "2^n",
}
LARGEST_SECONDS = (1e-3, 1.0, 1e3)


def series(
    law: str, sizes: str, noise: str, lower: bool, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, zlib.crc32(f"{law} {sizes} {noise} {lower}".encode())])
    n = RANGES[sizes][law == "2^n"]
    lead, second = (np.array([float(term.subs(N, x)) for x in n]) for term in LAWS[law][::2])
    y = lead
    if lower:  # each as large as the leading term at the smallest size, give or take
        y = lead + lead[0] * (rng.uniform(0.3, 3) * second / second[0] + rng.uniform(0.3, 3))
    if noise == "additive":
        y = np.abs(y + rng.normal(0, 0.01 * y.max(), len(n)))
    else:
        y = y * rng.lognormal(0, float(noise.split("%")[0]) / 100, len(n))
    if noise.endswith("outliers"):
        slow = rng.choice(len(n), len(n) // 10, replace=False)
        y[slow] *= rng.uniform(1.5, 5, len(slow))
    return n, 1e-7 * y


def is_close(power: float, law: str) -> bool:
    true_power = LAWS[law][1]
    return true_power is not None and abs(power - true_power) <= 0.1


def is_law(term: sympy.Expr, law: str) -> bool:
    base, exponent = term.as_base_exp()
    if base == N:
        return is_close(float(exponent), law)
    return law == "2^n" if exponent == N else term == LAWS[law][0]


def big_o_is_right(n: np.ndarray, y: np.ndarray, law: str) -> bool:
    best = big_o.infer_big_o_class(n, y)[0]
    if type(best).__name__ == "Polynomial":
        return is_close(best.coefficients()[1], law)
    return BIG_O_CLASSES[type(best).__name__] == law


def ours(sizes: str, noise: str, lower: bool, seeds: range) -> dict[str, Any]:
    right = dict.fromkeys(LAWS, 0)
    listed = ambiguous = wrong_without_doubt = 0
    seconds = []
    for law in LAWS:
        for seed in seeds:
            n, y = series(law, sizes, noise, lower, seed)
            start = time.process_time()
            fit = fit_complexity(n, y)
            seconds.append(time.process_time() - start)
            right[law] += is_law(fit.big_o, law)
            listed += any(is_law(term, law) for term in (fit.big_o, *fit.alternatives))
            ambiguous += fit.ambiguous
            wrong_without_doubt += not (is_law(fit.big_o, law) or fit.ambiguous)
    return {
        "series": len(seconds),
        "right": sum(right.values()),
        "right_or_alternative": listed,
        "ambiguous": ambiguous,
        "wrong_without_doubt": wrong_without_doubt,
        "median_seconds": round(float(np.median(seconds)), 3),
        "right_by_law": right,
    }


def by_big_o(sizes: str, noise: str, lower: bool, seeds: range) -> dict[str, Any]:
    right = np.zeros((len(LARGEST_SECONDS), len(LAWS)), int)
    for column, law in enumerate(LAWS):
        for seed in seeds:
            n, y = series(law, sizes, noise, lower, seed)
            right[:, column] += [big_o_is_right(n, y / y.max() * s, law) for s in LARGEST_SECONDS]
    best = right[right.sum(axis=1).argmax()].tolist()
    return {
        "series": len(LAWS) * len(seeds),
        "right": sum(best),
        "right_by_law": dict(zip(LAWS, best, strict=True)),
    }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="big_o")  # its exponential overflows
    results = Results("complexity_fit", __doc__)
    seeds = results.seeds(3)
    for sizes in list(RANGES)[: 1 if results.quick else None]:
        for noise in NOISES[1:2] if results.quick else NOISES:
            for lower in (False, True):
                name = f"{sizes}, {noise}, {'lower-order terms' if lower else 'pure'}"
                results.measure(f"ours, {name}", ours, sizes, noise, lower, seeds)
                results.measure(f"big_O, {name}", by_big_o, sizes, noise, lower, seeds, kept=True)
