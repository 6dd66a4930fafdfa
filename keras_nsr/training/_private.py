"""The private names of Keras that training relies on."""

import keras


class StepCallback(keras.callbacks.Callback):
    """A callback on training steps that also answers what Keras 2's `fit` asks of one."""

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False
