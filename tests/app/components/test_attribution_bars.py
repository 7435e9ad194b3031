import re

import numpy as np
import pytest
from traindeck.app.components.explanation import render_attribution_bars


def get_bar_widths(*attributions):
    html = render_attribution_bars([f"word{index}" for index in range(len(attributions))], np.array(attributions))
    return [float(width) for width in re.findall(r"width: ([\d.]+)%", html)]


def test_bar_width_is_absolute_across_examples():
    assert get_bar_widths(1.0, -0.01) == [50, 0.5]
    assert get_bar_widths(-0.01) == [0.5]


def test_bars_stay_proportional_beyond_the_full_scale():
    assert get_bar_widths(1.0, -10.0) == pytest.approx([100, 10])


def test_zero_attribution_is_neither_for_nor_against():
    assert not re.search(r">(for|against)<", render_attribution_bars(["word"], np.zeros(1)))
