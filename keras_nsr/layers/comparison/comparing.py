"""The base of the layers that decide with a comparator: two cells and the aggregation."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Tensor
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.rebuild import harden_layer
from keras_nsr.layers.base import NumericLayer, build_inner, checked_layer
from keras_nsr.layers.comparison.nsr import RedundantNSR
from keras_nsr.routine.scope import Scope


class ComparingLayer(NumericLayer):
    """Asks its comparator about column `key` of two rows: the one it holds, and a new one."""

    def __init__(
        self, comparator: Any = None, *, key: int = 0, select: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if comparator is None:
            comparator = RedundantNSR(dtype=self.dtype_policy)
        self.comparator = checked_layer("comparator", comparator)
        self.key = checks.count("key", key)
        self.select = checks.flag("select", select)

    def build_comparator(self, features: int) -> None:
        if self.key >= features:
            raise ValueError(f"`key` is {self.key}, but the rows have only {features} features.")
        if (shape := build_inner(self.comparator, (None, 2)))[1:] != (1,):
            raise ValueError(f"`comparator` must give one probability. It gives shape {shape}.")

    def compare(self, held: Tensor, new: Tensor) -> Tensor:
        keys = [rows[..., self.key : self.key + 1] for rows in (held, new)]
        return self.comparator(ops.concatenate(keys, axis=-1))

    def compare_formula(self, held: Any, new: Any, scope: Scope) -> Any:
        return formula_of(self.comparator, np.array([held[self.key], new[self.key]]), scope=scope)[
            0
        ]

    def hardened(
        self,
        held: np.ndarray,
        new: np.ndarray,
        evidence: Evidence,
        ties_matter: bool,
        **changes: Any,
    ) -> Any:
        """A copy that selects, with the comparator hardened on these pairs of rows."""
        finite = np.isfinite(held).all(axis=1) & np.isfinite(new).all(axis=1)
        if not finite.any():
            raise ValueError(f"`x` gives the layer '{self.name}' no two finite values to compare.")
        held, new = held[finite], new[finite]
        stake = np.abs(np.subtract(held, new, dtype="float64")).sum(axis=1)
        seen = replace(
            evidence,
            inputs=np.stack([held[:, self.key], new[:, self.key]], axis=1),
            options={},
            importance=None if ties_matter else np.minimum(stake, stake.mean()) + 1e-30,
        )
        comparator = harden_layer(self.comparator, seen)
        return type(self)(
            **{**self.get_config(), "comparator": comparator, "select": True, **changes}
        )

    def get_config(self) -> dict[str, Any]:
        comparator = keras.saving.serialize_keras_object(self.comparator)
        return {
            **super().get_config(),
            "comparator": comparator,
            "key": self.key,
            "select": self.select,
        }
