"""Keras layers that learn comparisons and arithmetic that hold at any magnitude."""

import importlib
from types import ModuleType

from keras_nsr import _migrate
from keras_nsr._core.failure import HardeningWarning
from keras_nsr.complexity.fit import ComplexityFit, fit_complexity
from keras_nsr.complexity.formula import Formula
from keras_nsr.harden.explain import explain
from keras_nsr.harden.harden import harden
from keras_nsr.harden.protocol import Evidence, register_layer
from keras_nsr.interop import as_tf_keras
from keras_nsr.layers.arithmetic.additive import NAC, NAU
from keras_nsr.layers.arithmetic.cells import NALUCell, NAUCell
from keras_nsr.layers.arithmetic.gated import INALU, NALU
from keras_nsr.layers.arithmetic.multiplicative import NMRU, NMU
from keras_nsr.layers.arithmetic.power import NPU, RealNPU
from keras_nsr.layers.comparison.cells import NSRCountCell, NSRSelectCell
from keras_nsr.layers.comparison.nsr import NSR, RedundantNSR
from keras_nsr.layers.control.conditional import Conditional
from keras_nsr.layers.control.program import Program, ProgramCell
from keras_nsr.layers.graph.aggregation import NSRAggregation
from keras_nsr.layers.graph.propagation import NSRPropagation
from keras_nsr.layers.sorting.sort import NSRSort
from keras_nsr.layers.symbols.readers import Numeral, Symbols
from keras_nsr.layers.symbols.tables import AutomatonCell, LookupTable
from keras_nsr.mrcn.estimate.estimation import estimate_complexity
from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.machine.cell import MRCNCell
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.value_layer import ValueMachine
from keras_nsr.routine.assignments import Assignments
from keras_nsr.routine.layer import Exact
from keras_nsr.rules.learn import learn_rule
from keras_nsr.rules.rule import Rule
from keras_nsr.source import to_source
from keras_nsr.training import callbacks
from keras_nsr.training.train import train

__version__ = "0.3.0"

__all__ = [
    "INALU",
    "MRCN",
    "NAC",
    "NALU",
    "NAU",
    "NMRU",
    "NMU",
    "NPU",
    "NSR",
    "Assignments",
    "AutomatonCell",
    "LookupTable",
    "Numeral",
    "Symbols",
    "ComplexityFit",
    "Conditional",
    "Estimate",
    "Evidence",
    "Exact",
    "Formula",
    "HardeningWarning",
    "MRCNCell",
    "NALUCell",
    "NAUCell",
    "NSRAggregation",
    "NSRCountCell",
    "NSRPropagation",
    "NSRSelectCell",
    "NSRSort",
    "Program",
    "ProgramCell",
    "RealNPU",
    "RedundantNSR",
    "Rule",
    "ValueMachine",
    "as_tf_keras",
    "callbacks",
    "estimate_complexity",
    "explain",
    "fit_complexity",
    "harden",
    "learn_rule",
    "register_layer",
    "to_source",
    "train",
]

_migrate.restore_pickled_paths()


def __getattr__(name: str) -> ModuleType:
    if name in ("gnn", "sklearn"):  # on first use, as each needs another package
        return importlib.import_module(f"keras_nsr.{name}")
    raise AttributeError(f"module 'keras_nsr' has no attribute {name!r}")
