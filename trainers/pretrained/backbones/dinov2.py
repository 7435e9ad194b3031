"""DINOv2, for images. A vector is the class token concatenated with the mean of the patch tokens."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from traindeck.core.arrays import Array
from traindeck.io import images
from traindeck.io.inputs import Inputs

from .backbone import Backbone
from .transformer import apply_dense, apply_layer_norm

_PIXEL_MEAN, _PIXEL_STD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Dinov2(Backbone):
    norm_first = True
    pooling_depths = (2 / 3, 1)
    """The earlier tokens carry more information about texture, and need no extra computation."""
    chunk_size = 256
    layer_names = {
        "query": "attention.attention.query",
        "key": "attention.attention.key",
        "value": "attention.attention.value",
        "attended": "attention.output.dense",
        "expand": "mlp.fc1",
        "contract": "mlp.fc2",
        "attention_norm": "norm1",
        "feed_forward_norm": "norm2",
    }

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._patch_size: int = self.weights.config["patch_size"]
        kernel = self.read_tensor("embeddings.patch_embeddings.projection.weight").transpose(2, 3, 1, 0)
        self._tensors = self.cast_tensors(
            {
                "patches/weights": kernel.reshape(-1, self.architecture.width),
                "patches/biases": self.read_tensor("embeddings.patch_embeddings.projection.bias"),
                **self.read_layer("layernorm", "last_norm"),
            }
        )
        positions = self.read_tensor("embeddings.position_embeddings")[0]
        self._class_token = self.read_tensor("embeddings.cls_token")[0] + positions[:1]
        self._trained_positions = positions[1:].reshape(round(len(positions[1:]) ** 0.5), -1, positions.shape[1])
        self._get_positions = cache(self._resize_positions)

    def get_scale_factors(self, block_index: int) -> dict[str, Any]:
        scales = (self.read_tensor(f"encoder.layer.{block_index}.layer_scale{half}.lambda1") for half in (1, 2))
        return super().get_scale_factors(block_index) | dict(zip(("attended", "contract"), scales, strict=True))

    def prepare_examples(self, inputs: Inputs) -> list[Array]:
        images = [self._letterbox(pixels) for pixels in inputs.array]
        return [pixels[self._find_content_window(pixels)] for pixels in images]

    def _letterbox(self, pixels: Array) -> Array:
        """Fit `pixels` into an RGB square of the encoder's size, with black bars."""
        return images.letterbox_image(
            images.to_pillow_image(images.scale_to_uint8(pixels, 0, 255)), (self.size, self.size, 3)
        )

    def _find_content_window(self, pixels: Array) -> tuple[slice, slice]:
        """Return the row and column slices of the whole patches between the black bars.

        Skipping the bars saves a quarter of the work on most photos.
        """
        window = []
        for bar in images.measure_padding(pixels):
            patch_count = min(max(1, round((self.size - 2 * bar) / self._patch_size)), self.size // self._patch_size)
            start = (self.size - patch_count * self._patch_size) // 2
            window.append(slice(start, start + patch_count * self._patch_size))
        return window[0], window[1]

    def count_tokens(self, prepared: Array) -> int:
        return 1 + int(prepared.shape[0] * prepared.shape[1]) // self._patch_size**2

    def embed(self, batch: Array) -> Any:
        rows, columns = batch.shape[1] // self._patch_size, batch.shape[2] // self._patch_size
        patches = batch.reshape(-1, rows, self._patch_size, columns, self._patch_size * 3).transpose(0, 1, 3, 2, 4)
        return self._embed_function(patches.reshape(len(batch), rows * columns, -1), self._get_positions(rows, columns))

    @cached_property
    def _embed_function(self) -> Any:
        width, area = self.architecture.width, self._patch_size**2

        def embed_patches(patches: Any, positions: Any) -> Any:
            count, pixels = tf.shape(patches)[0], tf.cast(tf.reshape(patches, [-1, 3 * area]), tf.float32)
            scaled = (pixels - np.tile(_PIXEL_MEAN, area)) * np.tile(1 / _PIXEL_STD, area)
            tokens = tf.reshape(tf.cast(apply_dense(scaled, self._tensors, "patches"), tf.float32), [count, -1, width])
            return tf.concat([tf.broadcast_to(self._class_token, [count, 1, width]), tokens + positions], axis=1)

        signature = tf.TensorSpec([None, None, 3 * area], tf.uint8), tf.TensorSpec([None, width])
        return tf.function(embed_patches, signature, autograph=False)

    def _resize_positions(self, rows: int, columns: int) -> Any:
        """Interpolate the position embeddings to a grid of `rows` by `columns` patches."""
        trained = self._trained_positions
        by_row = _build_bicubic_matrix(len(trained), rows) @ trained.reshape(len(trained), -1)
        resized = _build_bicubic_matrix(len(trained), columns) @ by_row.reshape(rows, len(trained), -1)
        return tf.constant(resized.reshape(rows * columns, -1))

    def _apply_final_norm(self, tokens: Any) -> Any:
        return apply_layer_norm(tokens, self._tensors, "last_norm", self.architecture.epsilon)

    def pool(self, tokens: Any, attention_mask: Any) -> Any:
        tokens, attention_mask = self._apply_final_norm(tokens), attention_mask[:, 1:, None]
        mean = tf.reduce_sum(tokens[:, 1:] * attention_mask, axis=1) / tf.reduce_sum(attention_mask, axis=1)
        return tf.concat([tokens[:, 0], mean], axis=1)

    def compute_heatmap(self, example: Inputs, gradient: Array, mean_vector: Array) -> Array | None:
        """Attribute through the patch means only, because the class tokens have no position in the image."""
        pixels = self._letterbox(example.array[0])
        window, split_shape = self._find_content_window(pixels), (len(self.pooling_depths), 2, -1)
        per_depth = zip(
            self.compute_pooling_tokens([pixels[window]]),
            gradient.reshape(split_shape),
            mean_vector.reshape(split_shape),
            strict=True,
        )
        contributions = np.sum(
            [
                (np.asarray(self._apply_final_norm(x))[0, 1:] - mean[1]) @ depth_gradient[1]
                for x, depth_gradient, mean in per_depth
            ],
            axis=0,
        )
        height, width = pixels[window].shape[:2]
        patches, heatmap = (
            Image.fromarray(contributions.reshape(height // self._patch_size, -1)),
            np.zeros(pixels.shape[:2], "f"),
        )
        heatmap[window] = patches.resize((width, height), Image.Resampling.BICUBIC)
        shape = example.array.shape[1:]
        square_size = max(shape[:2])
        top, left = (square_size - shape[0]) // 2, (square_size - shape[1]) // 2
        heatmap = np.asarray(Image.fromarray(heatmap).resize((square_size, square_size)))[
            top : top + shape[0], left : left + shape[1]
        ]
        return np.broadcast_to(heatmap[..., None] / np.prod(shape), shape)


def _build_bicubic_matrix(source_size: int, target_size: int) -> Array:
    """Return the (target, source) matrix of bicubic resampling with a coefficient of -0.75, as DINOv2 uses.

    TensorFlow and Pillow use another coefficient.
    """
    centers = (np.arange(target_size) + 0.5) * source_size / target_size - 0.5
    source_indices = np.floor(centers).astype(int)[:, None] + np.arange(-1, 3)
    distance, coefficient = np.abs(source_indices - centers[:, None]), -0.75
    near = ((coefficient + 2) * distance - (coefficient + 3)) * distance**2 + 1
    far = coefficient * (distance - 1) * (distance - 2) ** 2
    matrix = np.zeros((target_size, source_size), np.float32)
    np.add.at(
        matrix,
        (np.arange(target_size)[:, None], source_indices.clip(0, source_size - 1)),
        np.where(distance <= 1, near, far),
    )
    return matrix
