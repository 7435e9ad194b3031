import numpy as np
import pytest

from traindeck.modalities.analysis.slice_features import SliceFeature
from traindeck.rendering.scatter_plots import build_prediction_plot, build_residual_plot
from traindeck.targets.predictions import Predictions
from traindeck.targets.regression import Regression


def make_predictions(labels, predicted):
    return Predictions(np.array(labels, float), np.array(predicted, float)[:, None] + [0, -1, 1], Regression())


def read_axis(axis, coordinates):
    """Return the values that a reader would take from the ticks of `axis`."""
    positions, texts = zip(*axis.ticks, strict=True)
    return np.polyval(np.polyfit(positions, [float(text.replace(",", "")) for text in texts], 1), coordinates)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e5), (-3, 1), (0, 1e-6), (2019, 0.1)])
def test_ticks_give_each_points_label_and_prediction(offset, unit):
    labels, predicted = offset + unit * np.array([[1, 2, 7], [1.5, 4, 5]])
    plot = build_prediction_plot(make_predictions(labels, predicted))
    np.testing.assert_allclose(read_axis(plot.x_axis, plot.points[:, 0]), labels, atol=unit / 1e3, rtol=0)
    np.testing.assert_allclose(read_axis(plot.y_axis, plot.points[:, 1]), predicted, atol=unit / 1e3, rtol=0)


def test_residuals_leave_out_examples_whose_column_is_missing():
    feature = SliceFeature("area", "number", np.array([10, np.nan, 30]))
    plot = build_residual_plot(make_predictions([5, 5, 5], [2, 5, 6]), feature)
    assert plot.indices.tolist() == [0, 2]
    np.testing.assert_allclose(read_axis(plot.y_axis, plot.points[:, 1]), [3, -1])


def test_column_without_any_value_gives_an_empty_plot():
    feature = SliceFeature("area", "number", np.full(2, np.nan))
    assert build_residual_plot(make_predictions([5, 5], [5, 5]), feature).sample_points(10) == []


def test_rare_categories_share_a_band_and_each_band_shows_its_mean():
    levels = np.repeat(np.arange(14), np.arange(1, 15))
    feature = SliceFeature("town", "category", levels, [f"town {index}" for index in range(14)])
    plot = build_residual_plot(make_predictions(levels, np.zeros(len(levels))), feature)
    assert [text for _, text in plot.x_axis.ticks] == [*(f"town {index}" for index in range(13, 4, -1)), "5 others"]
    means = read_axis(plot.y_axis, [line[0][1] for line in plot.trend_lines])
    np.testing.assert_allclose(means, [*range(13, 4, -1), levels[levels < 5].mean()])


def test_sample_keeps_the_farthest_point():
    labels = np.linspace(0, 100, 5_000)
    plot = build_prediction_plot(make_predictions(labels, labels + 50 * (np.arange(5_000) == 1_234)))
    positions = plot.sample_positions(100)
    assert len(positions) <= 100
    assert positions[-1] == 1_234
