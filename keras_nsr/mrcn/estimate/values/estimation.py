"""The stages of an estimate on any numbers, in order."""

from collections.abc import Callable

from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.estimate.values.examples import Orderings
from keras_nsr.mrcn.estimate.values.scoring import final_estimate
from keras_nsr.mrcn.estimate.values.search import Options, designs, search


def estimate_on_values(
    data: Orderings, options: Options, updates: int, check_up_to: int, report: Callable[[str], None]
) -> Estimate:
    allowed = designs(options, data)
    if not allowed:
        return Estimate(failure="`max_steps` and the other options leave no value machine to try.")
    return final_estimate(search(data, allowed, updates, report), data, check_up_to, report)
