"""What a GPU needs, as far as a machine without one can show it."""

import numpy as np
import psutil
import pytest
import tensorflow as tf
from samples import wait_until
from tensorflow.python.framework import config, kernels
from traindeck.trainers.neural import batches, hardware

import traindeck
from traindeck.jobs import standby

pytestmark = pytest.mark.slow


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a card"])


def test_images_are_gathered_in_dtype_with_gpu_kernel(gpu):
    images = np.random.default_rng(0).integers(0, 256, (9, 5, 3, 3), np.uint8)
    take = tf.function(batches.DeviceDataset(images, is_full_batch=False).gather_batch, autograph=False)
    rows = tf.constant([7, 0, 7])
    np.testing.assert_allclose(take(rows), images[[7, 0, 7]] / 255, rtol=1e-6)
    (gather,) = (op for op in take.get_concrete_function(rows).graph.get_operations() if op.type == "GatherV2")
    on_gpu = [item for item in kernels.get_registered_kernels_for_op("GatherV2").kernel if item.device_type == "GPU"]
    if not on_gpu:
        pytest.skip("this TensorFlow was built without GPU kernels")
    limits = [limit for kernel in on_gpu for limit in kernel.constraint if limit.name == "Tparams"]
    assert gather.get_attr("Tparams").as_datatype_enum in {limit.allowed_values.list.type[0] for limit in limits}


def test_gpu_enables_deterministic_ops(gpu, monkeypatch):
    for setting in ("set_intra_op_parallelism_threads", "set_inter_op_parallelism_threads"):
        monkeypatch.setattr(tf.config.threading, setting, lambda threads: None)  # fixed once TensorFlow has started
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda device, grow: None)
    try:
        hardware.configure_tensorflow(1)
        assert config.is_op_determinism_enabled()
    finally:
        config.disable_op_determinism()


def test_standby_runner_uses_callers_visible_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    standby.start_standby_runner(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    wait_until(standby.Queue(tmp_path).standby_lock_file.exists)
    run = traindeck.train("softmax", steps=9_000_000, logdir=tmp_path, detach=True)
    try:
        wait_until(lambda: run.step)
        runners = [child for child in psutil.Process().children() if str(tmp_path) in child.cmdline()]
        assert "1,2" in [
            process.environ()["CUDA_VISIBLE_DEVICES"] for runner in runners for process in runner.children()
        ]
    finally:
        run.stop()
