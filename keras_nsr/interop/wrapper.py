"""Keras 2 layers that own a Keras 3 layer.

Saved files name this module, so importing it is all that loading and hardening them needs.
"""

import inspect
import json
from functools import partial
from typing import Any

import keras
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from keras_nsr import _migrate
from keras_nsr._core.numerics import Tensor
from keras_nsr._core.recording import report
from keras_nsr._keras import SharesTrainable, all_layers, set_constraint
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.protocol import register_layer
from keras_nsr.interop.cloning import as_text, register
from keras_nsr.interop.forms import register_keras_2
from keras_nsr.routine.scope import Scope


@register
class Keras3Layer(SharesTrainable, tf_keras.layers.Layer):
    """A Keras 3 layer as a Keras 2 layer. Make one with `keras_nsr.as_tf_keras`.

    Args:
        layer: A Keras 3 layer, or its config as JSON.
        freeze_parts: Whether a frozen sublayer or weight of `layer` stays frozen. A model
            saved by 0.1.0 loads with it off.
        **kwargs: Those of any Keras 2 layer. `name`, `trainable` and `dtype` default to `layer`'s.
    """

    def __init__(
        self, layer: keras.Layer | str, *, freeze_parts: bool = True, **kwargs: Any
    ) -> None:
        inner: keras.Layer = layer
        if isinstance(layer, str):
            inner = keras.saving.deserialize_keras_object(json.loads(layer))
        # Untracked: a SavedModel needs the variables only, not a second tree of layers.
        object.__setattr__(self, "keras3_layer", inner)
        kwargs.setdefault("name", inner.name)
        kwargs.setdefault("trainable", inner.trainable)
        kwargs.setdefault("dtype", inner.dtype_policy.name)
        kwargs["autocast"] = False
        super().__init__(**kwargs)
        self.supports_masking = True
        self.freeze_parts = freeze_parts

    def build(self, input_shape: Any) -> None:
        layer = self.keras3_layer
        with tf.init_scope():  # eagerly, even when the first call is being traced
            if not layer.built:
                self._build_inner(_as_tuples(input_shape))
        self.held = [variable.value for variable in layer.variables]
        strategy = tf.distribute.get_strategy()
        for weight in layer.weights:  # frozen ones too, which may be unfrozen later
            for replica in strategy.experimental_local_results(weight.value):
                set_constraint(replica, weight.constraint)
            if weight.regularizer is not None:
                self.add_loss(partial(_penalty, layer, weight))
        _migrate.warn_of_trained_parts(self)
        super().build(input_shape)

    def _build_inner(self, input_shape: Any) -> None:
        """A layer without a `build` of its own gets its sublayers' weights from a first call."""
        layer = self.keras3_layer
        if type(layer).build is keras.Layer.build and len(all_layers(layer)) > 1:
            layer(*self._placeholders(input_shape))
        else:
            layer.build(input_shape)

    def _placeholders(self, input_shape: Any) -> list[Any]:
        """The arguments of such a call."""
        placeholder = partial(keras.KerasTensor, dtype=self.keras3_layer.compute_dtype)
        return [keras.tree.map_shape_structure(placeholder, input_shape)]

    @property
    def weights(self) -> list[tf.Variable]:
        """In the order of saved files, which freezing does not change."""
        return sorted(getattr(self, "held", []), key=lambda variable: not variable.trainable)

    @property
    def trainable_weights(self) -> list[tf.Variable]:
        if self.trainable and not self.freeze_parts:
            return [variable for variable in self.weights if variable.trainable]
        # Keras 3 keeps a weight's flag to itself: a frozen one is still a trainable `tf.Variable`.
        trained = {id(weight.value) for weight in self.keras3_layer.trainable_weights}
        return [variable for variable in self.weights if id(variable) in trained]

    @property
    def non_trainable_weights(self) -> list[tf.Variable]:
        trained = {id(variable) for variable in self.trainable_weights}
        return [variable for variable in self.weights if id(variable) not in trained]

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        layer = self.keras3_layer
        takes_mask = "mask" in inspect.signature(layer.call).parameters
        options = {"mask": mask} if takes_mask and mask is not None else {}
        report(layer, inputs, mask=mask)
        outputs = layer(inputs, training=bool(training), **options)

        # The weights' penalties come last, and `build` has added those.
        losses = layer.losses
        penalties = sum(weight.regularizer is not None for weight in layer.trainable_weights)
        for loss in losses[: len(losses) - penalties]:
            self.add_loss(loss)
        return outputs

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        if all(part is None for part in tf.nest.flatten(mask)):
            return None
        return self.keras3_layer.compute_mask(inputs, mask)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "layer": as_text(self.keras3_layer),
            "freeze_parts": self.freeze_parts,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Keras3Layer":
        return cls(**_migrate.layer_config(cls, config))


@register
class Keras3Cell(Keras3Layer):
    """A Keras 3 cell for `tf_keras.layers.RNN`. Make one with `keras_nsr.as_tf_keras`."""

    @property
    def state_size(self) -> int | list[int]:
        size = self.keras3_layer.state_size
        return size if isinstance(size, int) else list(size)

    @property
    def output_size(self) -> int:
        first_state_size = tf.nest.flatten(self.state_size)[0]
        return getattr(self.keras3_layer, "output_size", first_state_size)

    def get_initial_state(
        self,
        inputs: Tensor | None = None,
        batch_size: Tensor | None = None,
        dtype: str | None = None,
    ) -> Tensor | list[Tensor]:
        rows = tf.shape(inputs)[0] if batch_size is None else batch_size
        dtype = self.keras3_layer.compute_dtype
        if hasattr(self.keras3_layer, "get_initial_state"):
            states = tf.nest.flatten(self.keras3_layer.get_initial_state(batch_size=rows))
            return tf.nest.pack_sequence_as(self.state_size, [tf.cast(s, dtype) for s in states])
        return tf.nest.map_structure(lambda size: tf.zeros((rows, size), dtype), self.state_size)

    def _placeholders(self, input_shape: Any) -> list[Any]:
        state_shapes = [(None, size) for size in tf.nest.flatten(self.state_size)]
        return [*super()._placeholders(input_shape), *super()._placeholders(state_shapes)]

    def call(  # type: ignore[override]
        self, inputs: Tensor, states: list[Tensor], training: bool | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        flat_states = tf.nest.flatten(states)
        report(self.keras3_layer, inputs, states=flat_states)
        output, new_states = self.keras3_layer(inputs, flat_states, training=bool(training))
        return output, tf.nest.pack_sequence_as(states, tf.nest.flatten(new_states))


def _as_tuples(shape: Any) -> Any:
    """A `TensorShape`, or a list or dict of them, as the tuples that Keras 3 takes."""
    if isinstance(shape, dict):
        return {key: _as_tuples(part) for key, part in shape.items()}
    if all(size is None or isinstance(size, int) for size in shape):
        return tuple(shape)
    return [_as_tuples(part) for part in shape]


def _penalty(layer: keras.Layer, weight: keras.Variable) -> Tensor | None:
    """As in Keras 3, a weight has no penalty while it is frozen."""
    if not (layer.trainable and weight.trainable):
        return None
    return weight.regularizer(weight.value)


def _formula(wrapper: Keras3Layer, inputs: NDArray[Any], scope: Scope) -> NDArray[Any]:
    return formula_of(wrapper.keras3_layer, inputs, scope=scope)


register_layer(Keras3Layer, formula=_formula)
register_keras_2()
