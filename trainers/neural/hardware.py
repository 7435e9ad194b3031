"""Configures TensorFlow, and chooses the device, precision and compiler for this machine."""

import platform

import tensorflow as tf
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema
from traindeck.recipes.plan import TrainingPlan
from traindeck.runs.record import Runtime

from .precision import has_fast_bfloat16

_MIN_STEPS_FOR_XLA = 2_500


def configure_tensorflow(thread_count: int) -> None:
    """Set TensorFlow's thread pools, and on GPUs enable memory growth and deterministic ops."""
    tf.config.threading.set_intra_op_parallelism_threads(thread_count)
    tf.config.threading.set_inter_op_parallelism_threads(min(thread_count, 2))
    tf.config.experimental.enable_tensor_float_32_execution(False)
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.experimental.enable_op_determinism()  # a resumed run must equal an uninterrupted one
    tf.constant(0)  # starts its runtime, which a run would otherwise wait for


def choose_runtime(plan: TrainingPlan, schema: Schema) -> Runtime:
    """Return the device, thread count, precision and use of XLA for training `plan` on data of `schema`."""
    settings, gpus = plan.settings, tf.config.list_physical_devices("GPU")
    details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
    use_bfloat16 = settings.precision == "bfloat16" or (settings.precision == "auto" and has_fast_bfloat16())
    # On a CPU, XLA's convolutions are slower than oneDNN's, and it cannot compile sparse inputs or augmentation.
    modality = create_modality(schema)
    is_plain_dense = settings.model == "dense" and not modality.may_encode_sparse() and not settings.augmentation
    allows_bfloat16 = not settings.custom_model and modality.input_bit_depth <= 8
    return Runtime(
        device=f"GPU: {details.get('device_name', 'unknown')}" if gpus else f"CPU: {platform.machine()}",
        threads=tf.config.threading.get_intra_op_parallelism_threads(),
        precision="bfloat16" if use_bfloat16 and allows_bfloat16 else "float32",
        xla=is_plain_dense and bool(settings.hidden) and not use_bfloat16 and plan.total_steps >= _MIN_STEPS_FOR_XLA,
    )
