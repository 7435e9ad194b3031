"""Decodes many image files into one array, on every core.

Pillow holds the GIL for much of a small image's time, so this uses processes. They are loky's, since the standard
library's would run the user's script again.
"""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.digests import Digests, compute_digest
from traindeck.core.errors import UserError, describe_error
from traindeck.core.processes import count_cores
from traindeck.io import images

DEFAULT_IMAGE_SIZE = 64
_MIN_SECONDS_PER_PROCESS = 0.5
_MAX_PROCESSES = 16
_SECONDS_PER_BATCH = 0.03


class _DecodedImage(NamedTuple):
    pixels: bytes
    shape: tuple[int, ...]
    digest: int
    size: tuple[int, int]
    value_range: tuple[float, float] | None
    """The minimum and maximum of a high-bit-depth image, whose `pixels` are float32."""
    unread_pages: str | None


@dataclass(frozen=True)
class LoadedImages:
    images: Array
    kept_indices: list[int]
    """The indices of the files that were decoded."""
    digests: Digests
    sizes: Array
    """The width and height of each original."""
    reasons: dict[int, str]
    """Why each other file cannot be read, by its index."""
    deep_range: tuple[float, float] | None
    unread_pages: dict[int, str]
    """The pages that were not read, by the index of their file."""


def read_image_files(
    paths: Sequence[str], image_size: int | None, in_train: Array, pixel_range: tuple[float, float] | None = None
) -> LoadedImages:
    """Decode the files at `paths` into one uint8 array. Images with no color become gray.

    Images that are all of one small size keep it, unless `image_size` is given. High-bit-depth images are scaled by
    `pixel_range`, or else by the range of those that `in_train` flags.
    """
    target_size, sample_paths = image_size or DEFAULT_IMAGE_SIZE, paths[:: len(paths) // 16 + 1]
    # An evenly spaced sample shows whether sizes differ, and how much memory and time the rest will take.
    _read_batch(sample_paths[:1], target_size, False)  # the first also loads Pillow's plugins
    started = time.perf_counter()
    shapes = [
        image.shape
        for image in _read_batch(sample_paths, target_size, image_size is None)
        if not isinstance(image, str)
    ]
    seconds_per_image = (time.perf_counter() - started) / max(len(sample_paths), 1) + 1e-6
    collector = _ImageCollector(len(paths), _choose_common_shape(shapes, target_size))
    keep_small = image_size is None and len({shape[:2] for shape in shapes}) <= 1
    with closing(_iter_decoded_batches(paths, target_size, keep_small, seconds_per_image)) as batches:
        for index, image in enumerate(chain.from_iterable(batches)):
            collector.add_image(index, image)
    kept_indices = [index for index in range(len(paths)) if index not in collector.reasons]
    deep_range = collector.scale_deep_images(in_train, pixel_range)
    pixels = collector.stack_images(kept_indices, target_size)
    return LoadedImages(
        pixels,
        kept_indices,
        collector.digests[kept_indices],
        collector.sizes[kept_indices],
        collector.reasons,
        deep_range,
        collector.unread_pages,
    )


class _ImageCollector:
    """Collects decoded images into one preallocated array. Images of other shapes are kept apart."""

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        limits.check_images(count, shape)
        self._pixels = np.empty((count, *shape), np.uint8)
        self._other_shapes: dict[int, Array] = {}
        self._deep: dict[int, _DecodedImage] = {}
        self.digests, self.sizes = np.zeros(count, np.uint64), np.zeros((count, 2), np.int32)
        self.reasons: dict[int, str] = {}
        self.unread_pages: dict[int, str] = {}

    def add_image(self, index: int, image: _DecodedImage | str) -> None:
        """Store the image of the file at `index`. A string is the reason that the file was not read."""
        if isinstance(image, str):
            self.reasons[index] = image
            return
        self.digests[index], self.sizes[index] = image.digest, image.size
        if image.unread_pages:
            self.unread_pages[index] = image.unread_pages
        if image.value_range:
            self._deep[index] = image
        else:
            self._store_pixels(index, np.frombuffer(image.pixels, np.uint8).reshape(image.shape))

    def _store_pixels(self, index: int, pixels: Array) -> None:
        expected = self._pixels.shape[1:]
        if pixels.shape[:2] == expected[:2] and pixels.shape[2] <= expected[2]:
            self._pixels[index] = pixels
        else:
            self._other_shapes[index] = pixels

    def scale_deep_images(self, in_train: Array, pixel_range: tuple[float, float] | None) -> tuple[float, float] | None:
        """Convert the high-bit-depth images to uint8. Return the range that was used, or None if there are none."""
        if not self._deep:
            return None
        ranges = np.array(
            [
                self._deep[index].value_range
                for index in [index for index in self._deep if in_train[index]] or self._deep
            ]
        )
        low, high = pixel_range or (float(ranges.min()), float(ranges.max()))
        high = high if high > low else low + 1
        for index, image in self._deep.items():
            self._store_pixels(
                index, images.scale_to_uint8(np.frombuffer(image.pixels, np.float32).reshape(image.shape), low, high)
            )
        return low, high

    def stack_images(self, kept_indices: list[int], image_size: int) -> Array:
        """Return the images at `kept_indices` in one array, letterboxed to `image_size` if their sizes differ."""
        if not self._other_shapes:
            return self._pixels[kept_indices] if self.reasons else self._pixels
        arrays = [self._other_shapes.get(index, self._pixels[index]) for index in kept_indices]
        return images.letterbox_images(arrays, _choose_common_shape([pixels.shape for pixels in arrays], image_size))


def _choose_common_shape(shapes: Sequence[tuple[int, ...]], image_size: int) -> tuple[int, ...]:
    """Return the size that all `shapes` share, or else a square of `image_size`, with the most channels."""
    sizes, channels = {shape[:2] for shape in shapes}, max((shape[2] for shape in shapes), default=1)
    return (*sizes.pop(), channels) if len(sizes) == 1 else (image_size, image_size, channels)


def _iter_decoded_batches(
    paths: Sequence[str], image_size: int, keep_small: bool, seconds_per_image: float
) -> Generator[list[_DecodedImage | str]]:
    """Yield the results of `_read_batch` for `paths` in order, from worker processes if those repay their startup."""
    batch_size = max(1, int(_SECONDS_PER_BATCH / seconds_per_image))
    batches = batched(paths, batch_size, strict=False)
    read_batch = partial(_read_batch, image_size=image_size, keep_small=keep_small)
    process_count = min(count_cores(), _MAX_PROCESSES, int(seconds_per_image * len(paths) / _MIN_SECONDS_PER_PROCESS))
    if process_count < 2:
        yield from map(read_batch, batches)
        return
    import loky

    with loky.ProcessPoolExecutor(process_count, timeout=5) as executor:
        yield from executor.map(read_batch, batches)


def _read_batch(paths: Sequence[str], image_size: int, keep_small: bool) -> list[_DecodedImage | str]:
    """Return each decoded image, or the reason why its file cannot be read."""
    results: list[_DecodedImage | str] = []
    with images.suppress_size_warnings():
        for path in paths:
            try:
                with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs a tenth of a small image's time)
                    results.append(_decode_file(file.read(), image_size, keep_small))
            except (OSError, ValueError) as error:
                results.append(describe_error(error) if isinstance(error, OSError | UserError) else "not a file name")
    return results


def _decode_file(data: bytes, image_size: int, keep_small: bool) -> _DecodedImage:
    """Decode and letterbox one image. With `keep_small`, one that is within `image_size` keeps its size."""
    image = images.decode_image(data, image_size=image_size)
    size, original_size = (image.height, image.width), image.info.get(images.FULL_SIZE, image.size)
    size = size if keep_small and max(size) <= image_size else (image_size, image_size)
    unread_pages = images.describe_unread_pages(data)
    if images.is_high_bit_depth(image):
        finite = (values := images.get_deep_values(image))[np.isfinite(values)]
        value_range = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        fitted = images.letterbox_deep_image(image, size if np.ptp(values, axis=2).any() else (*size, 1))
        return _DecodedImage(
            fitted.tobytes(), fitted.shape, compute_digest(data), original_size, value_range, unread_pages
        )
    pixels = images.letterbox_image(image, (*size, len(image.mode))).tobytes()
    pixels = pixels[::3] if image.mode == "RGB" and _is_gray(pixels) else pixels
    return _DecodedImage(
        pixels, (*size, len(pixels) // (size[0] * size[1])), compute_digest(data), original_size, None, unread_pages
    )


def _is_gray(values: bytes) -> bool:
    """Return whether interleaved RGB bytes have equal channels. A sparse sample is compared first."""
    return all(values[0::step] == values[1::step] == values[2::step] for step in (3 * 101, 3))
