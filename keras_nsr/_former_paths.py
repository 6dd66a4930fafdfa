"""Module paths of 0.1.0 that pickles and programs name, and the modules that they now mean."""

import importlib
import sys

FORMER_PATHS = {
    "exact.expression": "symbolic.expression",
    "exact.layer": "symbolic.layer",
    "exact.numerics": "_core.numerics",
    "layers.aggregation": "layers.graph.aggregation",
    "layers.comparison_cells": "layers.comparison.cells",
    "layers.conditional": "layers.control.conditional",
    "mrcn.cell": "mrcn.machine.cell",
    "mrcn.measure": "mrcn.estimate.measure",
    "mrcn.result": "mrcn.estimate.result",
}


def keep_importable() -> None:
    for former, current in FORMER_PATHS.items():
        module = importlib.import_module(f"keras_nsr.{current}")
        package, name = former.split(".")
        sys.modules[f"keras_nsr.{former}"] = module
        setattr(sys.modules[f"keras_nsr.{package}"], name, module)
