"""t-SNE in two dimensions, with the repulsive forces computed on a grid by FFT, as in FIt-SNE (Linderman et al.).

scikit-learn's Barnes-Hut implementation takes eight times as long on 2,000 points, and reports no progress.
Points are complex numbers, x + iy.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft, sparse

from traindeck.core.arrays import Array

_EARLY_STEP_COUNT, _STEP_COUNT = 75, 250
_EARLY_EXAGGERATION, _LATE_EXAGGERATION = 12.0, 1.5
_MOMENTUM, _MAX_STEP_LENGTH = 0.8, 5.0
_MAX_EXACT_COUNT = 500
_CELLS_PER_UNIT, _MIN_GRID_SIZE, _MAX_GRID_SIZE = 2, 32, 256


def compute_tsne(neighbor_indices: Array, initial_points: Array, on_progress: Callable[[float], object]) -> Array:
    """Return (n, 2) points for the graph `neighbor_indices` (n, k), in which each neighbor has the same affinity."""
    count, neighbor_count = neighbor_indices.shape
    jitter = np.random.default_rng(0).normal(0, 1e-6, (count, 2))
    coordinates = (1e-4 * initial_points / initial_points[:, 0].std() + jitter).astype(np.float32)
    velocity, gains = np.zeros_like(coordinates), np.ones_like(coordinates)
    row_offsets = np.arange(count + 1) * neighbor_count
    for step in range(_STEP_COUNT):
        if step % 25 == 0:
            on_progress(step / _STEP_COUNT)
        exaggeration = _EARLY_EXAGGERATION if step < _EARLY_STEP_COUNT else _LATE_EXAGGERATION
        points = coordinates.view(np.complex64)[:, 0]
        kernel = _compute_kernel(points[:, None] - points[neighbor_indices])
        edges = sparse.csr_array((kernel.ravel(), neighbor_indices.ravel(), row_offsets), (count, count))
        augmented = np.column_stack([coordinates, np.ones(count, np.float32)])
        sums = edges @ augmented + edges.T @ augmented
        attraction = (coordinates * sums[:, 2:] - sums[:, :2]) / (2 * neighbor_indices.size)
        repulsion = _compute_exact_repulsion(points) if count <= _MAX_EXACT_COUNT else _compute_grid_repulsion(points)
        gradient = exaggeration * attraction - np.column_stack([repulsion.real, repulsion.imag])
        gains = np.where(np.sign(gradient) != np.sign(velocity), gains + 0.2, gains * 0.8 + 0.01)
        velocity = _MOMENTUM * velocity - count / exaggeration * gains * gradient
        velocity *= _MAX_STEP_LENGTH / np.hypot(*velocity.T).clip(_MAX_STEP_LENGTH)[:, None]
        coordinates = (coordinates + velocity).astype(np.float32)
    return coordinates.astype(float)


def _compute_kernel(offsets: Array) -> Array:
    """Student's t with one degree of freedom."""
    return np.asarray(1 / (1 + offsets.real**2 + offsets.imag**2))


def _compute_exact_repulsion(points: Array) -> Array:
    offsets = points[:, None] - points
    kernel = _compute_kernel(offsets)
    return np.asarray((kernel**2 * offsets).sum(axis=1) / (kernel.sum() - len(points)))


def _compute_grid_repulsion(points: Array) -> Array:
    """Spread the points bilinearly over a grid, convolve it with the force kernel, and interpolate the result back."""
    positions = np.stack([points.real - points.real.min(), points.imag - points.imag.min()])
    extent = float(positions.max()) or 1.0
    size = fft.next_fast_len(int(np.clip(_CELLS_PER_UNIT * extent, _MIN_GRID_SIZE, _MAX_GRID_SIZE)))
    spacing, padded_size = extent / (size - 1.001), 2 * size  # padding keeps the convolution from wrapping around
    (x_fraction, y_fraction), (x_cell, y_cell) = np.modf(positions / spacing)
    cells = (x_cell * padded_size + y_cell).astype(int) + np.array([[0], [1], [padded_size], [padded_size + 1]])
    weights = np.stack([x * y for x in (1 - x_fraction, x_fraction) for y in (1 - y_fraction, y_fraction)])
    density = np.bincount(cells.ravel(), weights.ravel(), padded_size**2).astype(np.float32)
    density_spectrum = fft.fft2(density.reshape(padded_size, padded_size))
    axis = (spacing * padded_size * fft.fftfreq(padded_size)).astype(np.float32)
    offsets = axis[:, None] + 1j * axis
    kernel = _compute_kernel(offsets)
    forces = fft.ifft2(density_spectrum * fft.fft2(kernel**2 * offsets)).ravel()
    kernel_sum = (np.abs(density_spectrum) ** 2 * fft.fft2(kernel).real).mean(dtype=float)  # by Parseval's theorem
    return np.asarray((forces[cells] * weights).sum(axis=0) / max(kernel_sum - len(points), 1.0))
