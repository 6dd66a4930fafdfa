"""From counted steps to a law that a machine could follow."""

from collections.abc import Mapping

import sympy

from keras_nsr.complexity.fit.fitting import ComplexityFit, fit_complexity
from keras_nsr.complexity.formula.compute import compute_numpy

_SPARE = 2  # of the smallest sizes, which may be quicker than the law
_FEWEST = 4  # sizes that must then remain


def step_law(counts: Mapping[int, int], least: sympy.Expr) -> ComplexityFit | None:
    """The law of `counts`, given the `least` steps in which the output can be written."""
    sizes = sorted(counts)
    if len(sizes) < 2:
        return None

    def fit(kept: list[int], formula: str | None = None) -> ComplexityFit:
        return fit_complexity(kept, [counts[n] for n in kept], formula=formula)

    def is_possible(law: ComplexityFit) -> bool:
        """A head moves one cell a step, so nothing lies between a constant and a line."""
        far = 100 * sizes[-1]
        steps, bound = law.predict(far), float(compute_numpy(least, {"n": far}))
        return 0.8 * bound <= steps <= max(far**3, 100 * bound) and (
            law.big_o == 1 or steps > far / 5
        )

    tails = [sizes[skip:] for skip in range(1, _SPARE + 1) if len(sizes) - skip >= _FEWEST]
    whole = fit(sizes)
    for law in [whole] if whole.exact else map(fit, tails):
        if law.exact and is_possible(law) and all(counts[n] <= law.predict(n) + 0.5 for n in sizes):
            return law
    if is_possible(whole):
        return whole
    return fit(sizes, f"a*({least if least.free_symbols else 'n'}) + b")
