"""The parameters that turn a model's raw outputs into scores. A run stores them in its record."""

from traindeck.core.frozen_model import FrozenModel


class Calibrator(FrozenModel):
    """The defaults leave the outputs unchanged. Each target fits and reads only its own fields."""

    temperature: float = 1.0
    """Divides the logits of classes."""
    slopes: tuple[float, ...] = ()
    intercepts: tuple[float, ...] = ()
    """Platt scaling of each tag's logit."""
    thresholds: tuple[float, ...] = ()
    """The probability from which each tag is predicted."""
    knots: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    """A number's typical absolute error at the predicted values `knots`, both standardized."""
    quantiles: tuple[float, float] = (0.0, 0.0)
    """The conformal bounds of the 90% interval, in multiples of the typical error."""
