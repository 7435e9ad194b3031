"""Random image augmentation that depends only on the seed and the step."""

import math
from typing import Any

import tensorflow as tf
from traindeck.recipes.plan import TrainingPlan

_MAX_ROTATION, _MAX_LOG_ZOOM, _MAX_SHIFT = math.radians(12), 0.12, 0.08
_FADE_OUT_FRACTION = 0.25
"""Over this final fraction of the run, fewer and fewer images are augmented, so training ends on real ones."""


def augment_images(images: Any, step: Any, plan: TrainingPlan) -> Any:
    """Randomly mirror, rotate, zoom and shift a batch of `images`, as the plan's settings ask."""
    settings, (count, height, width, _) = plan.settings, images.shape
    random_values = tf.random.stateless_uniform([7, count], seed=tf.stack([settings.seed, step]), minval=-1, maxval=1)
    rotation, zoom_x, zoom_y, shift_x, shift_y, fade_draw, mirror_draw = tf.unstack(random_values)
    if settings.mirror:
        images = tf.where(mirror_draw[:, None, None, None] > 0, images, tf.reverse(images, [2]))
    if not settings.augmentation:
        return images
    remaining_fraction = 1 - tf.cast(step, tf.float32) / plan.total_steps
    strength = settings.augmentation * tf.cast(tf.abs(fade_draw) < remaining_fraction / _FADE_OUT_FRACTION, tf.float32)
    cos, sin = tf.cos(rotation * strength * _MAX_ROTATION), tf.sin(rotation * strength * _MAX_ROTATION)
    zoom_x, zoom_y = tf.exp(zoom_x * strength * _MAX_LOG_ZOOM), tf.exp(zoom_y * strength * _MAX_LOG_ZOOM)
    x, y, zero = (width - 1) / 2, (height - 1) / 2, tf.zeros(count)
    a, b, d, e = cos * zoom_x, -sin * zoom_y, sin * zoom_x, cos * zoom_y
    c = x - a * x - b * y + shift_x * strength * _MAX_SHIFT * width
    f = y - d * x - e * y + shift_y * strength * _MAX_SHIFT * height
    transformed = tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=tf.stack([a, b, c, d, e, f, zero, zero], axis=1),
        output_shape=[height, width],
        fill_value=0.0,
        interpolation="BILINEAR",
        fill_mode="NEAREST",
    )
    return tf.ensure_shape(transformed, images.shape)
