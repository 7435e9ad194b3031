"""Optimizers on TensorFlow's fused kernels, which make one pass over each variable where Keras's make several."""

from typing import Any

import tensorflow as tf
from traindeck.recipes.settings import Settings

_SLOT_NAMES = {
    "sgd": (),
    "momentum": ("velocity",),
    "adam": ("mean", "square"),
    "adamw": ("mean", "square"),
    "rmsprop": ("square", "velocity"),
    "adagrad": ("square",),
}
_EPSILON = 1e-8


class Optimizer:
    def __init__(self, settings: Settings, variables: list[Any]) -> None:
        self._settings, self._variables = settings, variables
        self._slots = [
            [tf.Variable(tf.zeros_like(variable), name=name) for name in _SLOT_NAMES[settings.optimizer]]
            for variable in variables
        ]

    @property
    def variables(self) -> list[Any]:
        """The slot variables, such as Adam's moments."""
        return [slot for slots in self._slots for slot in slots]

    def apply_gradients(self, gradients: list[Any], learning_rate: Any, step: Any) -> None:
        """Update the variables with `gradients` and weight decay. `step` is zero-based."""
        settings, ops, update_count = self._settings, tf.raw_ops, tf.cast(step + 1, tf.float32)
        beta1, beta2 = settings.momentum, settings.beta2
        beta_powers = [tf.pow(beta, update_count) for beta in (beta1, beta2) if settings.optimizer.startswith("adam")]
        for variable, gradient, slots in zip(self._variables, gradients, self._slots, strict=True):
            if settings.weight_decay and variable.shape.rank > 1:
                if settings.optimizer == "adamw":
                    variable.assign(variable * (1 - learning_rate * settings.weight_decay))
                else:
                    gradient += settings.weight_decay * variable
            slot_handles = [slot.handle for slot in slots]
            common_arguments = {"var": variable.handle, "grad": gradient, "lr": learning_rate}
            match settings.optimizer:
                case "sgd":
                    ops.ResourceApplyGradientDescent(var=variable.handle, alpha=learning_rate, delta=gradient)
                case "momentum":
                    ops.ResourceApplyMomentum(**common_arguments, accum=slot_handles[0], momentum=beta1)
                case "rmsprop":
                    ops.ResourceApplyRMSProp(
                        **common_arguments,
                        ms=slot_handles[0],
                        mom=slot_handles[1],
                        rho=beta2,
                        momentum=0,
                        epsilon=_EPSILON,
                    )
                case "adagrad":
                    ops.ResourceApplyAdagradV2(**common_arguments, accum=slot_handles[0], epsilon=_EPSILON)
                case _:
                    ops.ResourceApplyAdam(
                        **common_arguments,
                        m=slot_handles[0],
                        v=slot_handles[1],
                        beta1_power=beta_powers[0],
                        beta2_power=beta_powers[1],
                        beta1=beta1,
                        beta2=beta2,
                        epsilon=_EPSILON,
                    )
