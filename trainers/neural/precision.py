"""Whether this machine is faster in bfloat16."""

import os
import sys
from importlib import import_module

import tensorflow as tf


def has_fast_bfloat16() -> bool:
    """Return whether this machine computes bfloat16 natively.

    A CPU needs both the instructions and oneDNN. Emulation is twenty times slower than float32.
    """
    if gpus := tf.config.list_physical_devices("GPU"):
        return bool(tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0, 0)) >= (8, 0))
    features = import_module("numpy._core._multiarray_umath").__cpu_features__  # no public call says this
    return (
        bool(features.get("AVX512BF16")) and sys.platform == "linux" and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    )
