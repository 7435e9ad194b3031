"""Images are duplicates if their edges match after alignment, at any size and under a slight crop."""

from collections.abc import Sequence

import numpy as np

from traindeck.core.arrays import Array
from traindeck.io.inputs import Inputs
from traindeck.modalities.analysis.duplicate_detector import DuplicateDetector, normalize_rows

_THUMBNAIL_SIZE, _SIGNATURE_SIZE = 32, 8
_MAX_CROP_FRACTION = 0.2
_MAX_DISTANCE = 0.05
_MAX_COLOR_CHANGE = 24
_PAIRS_PER_BATCH = 256


class ImageDuplicateDetector(DuplicateDetector):
    max_distance_ratio = 0.25
    max_verified_pairs = 3_500
    difference_description = "they differ only in size, compression or a slight crop"

    def __init__(self, parts: Sequence[Inputs]) -> None:
        self._thumbnails = np.concatenate([_make_thumbnails(part.array) for part in parts])
        chunks = np.array_split(self._thumbnails, len(self._thumbnails) // 2_000 + 1)
        self.signatures = np.concatenate([_compute_signatures(chunk) for chunk in chunks])

    def compare_pairs(self, first: Array, second: Array) -> tuple[Array, Array]:
        pair_distances, has_similar_color = np.ones(len(first)), np.zeros(len(first), bool)
        for index in range(0, len(first), _PAIRS_PER_BATCH):
            batch = slice(index, index + _PAIRS_PER_BATCH)
            first_images, second_images = (
                _to_channels_first(self._thumbnails[indices[batch]]) for indices in (first, second)
            )
            pair_distances[batch] = _compute_edge_distance(
                *_align_images(first_images.mean(axis=1), second_images.mean(axis=1))
            )
            color_change = np.abs(first_images.mean(axis=(2, 3)) - second_images.mean(axis=(2, 3))).max(axis=1)
            has_similar_color[batch] = color_change <= _MAX_COLOR_CHANGE
        return pair_distances, has_similar_color & (pair_distances <= _MAX_DISTANCE)


def _make_thumbnails(image_array: Array) -> Array:
    """Downscale images to small squares, without their letterbox padding."""
    if max(image_array.shape[1:3]) <= _THUMBNAIL_SIZE:
        return np.asarray(image_array, np.uint8)
    _, height, width, channels = image_array.shape
    thumbnails, step = (
        np.empty((len(image_array), _THUMBNAIL_SIZE, _THUMBNAIL_SIZE, channels), np.uint8),
        2**20 // image_array[0].size + 1,
    )
    for index in range(0, len(image_array), step):
        rows = np.asarray(image_array[index : index + step]).reshape(-1, height, width * channels)
        row_weights = _make_crop_weights(rows.max(axis=2) > 0)
        column_weights = _make_crop_weights(rows.max(axis=1).reshape(-1, width, channels).any(axis=2))
        lowered = (row_weights @ rows.astype(np.float32)).reshape(-1, _THUMBNAIL_SIZE, width, channels).swapaxes(1, 2)
        small = column_weights @ lowered.reshape(-1, width, _THUMBNAIL_SIZE * channels)
        thumbnails[index : index + step] = (
            small.reshape(-1, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE, channels).swapaxes(1, 2) + 0.5
        )
    return thumbnails


def _make_crop_weights(is_nonblack: Array) -> Array:
    """Return, for each image, the matrix that resamples a line from its first non-black pixel to its last."""
    size = is_nonblack.shape[1]
    spans, span_indices = np.unique(
        is_nonblack.argmax(axis=1) * size + is_nonblack[:, ::-1].argmax(axis=1), return_inverse=True
    )
    before, after = (part[:, None] / size for part in np.divmod(spans, size))
    positions = before + (1 - before - after) * (np.arange(_THUMBNAIL_SIZE) + 0.5) / _THUMBNAIL_SIZE
    return np.asarray(_make_sampling_weights(positions, size, max(0.5, 0.48 * size / _THUMBNAIL_SIZE))[span_indices])


def _to_channels_first(thumbnails: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(thumbnails, 3, 1), np.float32)


def _make_sampling_weights(positions: Array, size: int, blur: float) -> Array:
    """Return the matrix that samples a line of `size` pixels at `positions` (0 to 1), with a Gaussian of `blur`."""
    offsets = (positions[..., None] * size - 0.5 - np.arange(size)).astype(np.float32)
    weights = np.exp(np.maximum(offsets * offsets * np.float32(-0.5 / blur**2), -30))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _compute_signatures(thumbnails: Array) -> Array:
    """Return a coarse vector for each thumbnail. Contrast weighs more than the mean color, which many share."""
    planes, positions = _to_channels_first(thumbnails), (np.arange(_SIGNATURE_SIZE) + 0.5) / _SIGNATURE_SIZE
    row_weights, column_weights = (
        _make_sampling_weights(positions, size, size / _SIGNATURE_SIZE / 2) for size in planes.shape[2:]
    )
    small = row_weights @ planes @ column_weights.T
    levels = small.mean(axis=(2, 3), keepdims=True)
    shapes = normalize_rows((small - levels).reshape(len(small), -1))
    return np.asarray(np.hstack([shapes, levels.reshape(len(small), -1) / 255]), np.float32)


def _align_images(first_images: Array, second_images: Array) -> tuple[Array, Array]:
    """Return the region that both images of each pair show. Gauss-Newton finds each axis's shift and scale."""
    transform = np.zeros((len(first_images), 4), np.float32)
    for points, blur in ((12, 2.0), (12, 2.0), (16, 1.2), (16, 1.2), (24, 0.8)):
        first_view, second_view = (
            _standardize_images(view) for view in _resample_pairs(first_images, second_images, transform, points, blur)
        )
        row_gradient, column_gradient = np.gradient((first_view + second_view) / 2, 0.8 / (points - 1), axis=(1, 2))
        line = np.linspace(-0.4, 0.4, points, dtype=np.float32)
        jacobian = np.stack(
            [row_gradient, row_gradient * line[:, None], column_gradient, column_gradient * line], axis=1
        ).reshape(len(first_images), 4, -1)
        normal = jacobian @ jacobian.transpose(0, 2, 1)
        normal += np.eye(4, dtype=np.float32) * (1e-3 * normal.max(axis=(1, 2), keepdims=True) + 1e-6)
        step = np.linalg.solve(normal, jacobian @ (second_view - first_view).reshape(len(first_images), -1, 1))[..., 0]
        transform = (transform + step).clip(-_MAX_CROP_FRACTION, _MAX_CROP_FRACTION)
    return _resample_pairs(first_images, second_images, transform, 26, 0.6)


def _resample_pairs(
    first_images: Array, second_images: Array, transform: Array, points: int, blur: float
) -> tuple[Array, Array]:
    """Resample each pair on a `points` by `points` grid, with half of `transform` applied to each image."""
    line, views = np.linspace(-0.4, 0.4, points, dtype=np.float32), []
    for image_array, half in ((first_images, transform / 2), (second_images, -transform / 2)):
        row_weights, column_weights = (
            _make_sampling_weights(0.5 + half[:, [index]] + (1 + half[:, [index + 1]]) * line, size, blur)
            for index, size in zip((0, 2), image_array.shape[1:], strict=True)
        )
        views.append(row_weights @ image_array @ column_weights.transpose(0, 2, 1))
    return views[0], views[1]


def _standardize_images(image_array: Array) -> Array:
    """Mean-center and L2-normalize each image."""
    flat = image_array.reshape(len(image_array), -1)
    return normalize_rows(flat - flat.mean(axis=1, keepdims=True)).reshape(image_array.shape)


def _compute_edge_distance(first_images: Array, second_images: Array) -> Array:
    """Return 1 minus the correlation of each pair's edges. Strong edges are damped, so an outline cannot match."""
    details = []
    for image_array in (first_images, second_images):
        edges = np.hstack([np.diff(image_array, axis=axis).reshape(len(image_array), -1) for axis in (1, 2)])
        mean_magnitude = np.abs(edges).mean(axis=1, keepdims=True)
        details.append(normalize_rows(np.tanh(edges / (mean_magnitude + 1)) * (mean_magnitude > 0.05)))
    return np.asarray(1 - np.einsum("ij,ij->i", *details)).clip(0)
