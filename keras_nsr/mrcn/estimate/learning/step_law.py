"""From counted steps to a law that a machine could follow."""

from collections.abc import Mapping

import sympy

from keras_nsr.complexity.fit import ComplexityFit, fit_complexity
from keras_nsr.complexity.formula import compute_numpy

_MAY_SKIP = 2  # of the smallest sizes, which may be quicker than the law
_MUST_KEEP = 4  # sizes that must then remain

# A law is judged at a size far beyond those counted, with slack for its fitted coefficients.
_FAR = 100  # times the greatest size
_LEAST_SHARE_OF_WRITING = 0.8
_MOST_TIMES_WRITING = 100  # or the size cubed, if that is more
_MOST_CELLS_A_STEP = 5  # in a law that grows at all


def step_law(counts: Mapping[int, int], writing_steps: sympy.Expr) -> ComplexityFit | None:
    """The law of `{n: steps}`, or `None` for one size.

    Args:
        counts: The steps that the machine needs at each size.
        writing_steps: The fewest in which the output can be written, as a formula in `n`.
    """
    sizes = sorted(counts)
    if len(sizes) < 2:
        return None

    def fit(kept: list[int], formula: str | None = None) -> ComplexityFit:
        return fit_complexity(kept, [counts[n] for n in kept], formula=formula)

    def is_possible(law: ComplexityFit) -> bool:
        return _is_possible(law, writing_steps, far=_FAR * sizes[-1])

    def allows_every_count(law: ComplexityFit) -> bool:
        return all(counts[n] <= law.predict(n) + 0.5 for n in sizes)

    overall = fit(sizes)
    if not overall.exact:
        for skipped in range(1, min(_MAY_SKIP, len(sizes) - _MUST_KEEP) + 1):
            law = fit(sizes[skipped:])
            if law.exact and is_possible(law) and allows_every_count(law):
                return law
    if is_possible(overall):
        return overall
    growth = writing_steps if writing_steps.free_symbols else "n"
    return fit(sizes, f"a*({growth}) + b")


def _is_possible(law: ComplexityFit, writing_steps: sympy.Expr, far: int) -> bool:
    steps = law.predict(far)
    writing = float(compute_numpy(writing_steps, {"n": far}))
    fewest = _LEAST_SHARE_OF_WRITING * writing
    most = max(far**3, _MOST_TIMES_WRITING * writing)
    # A head moves one cell a step, so nothing lies between a constant and a line.
    constant_or_walks = law.big_o == 1 or steps > far / _MOST_CELLS_A_STEP
    return fewest <= steps <= most and constant_or_walks
