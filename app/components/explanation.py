"""A model's prediction for one example, and its attributions, as HTML."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from traindeck.core.arrays import Array
from traindeck.io.inputs import Inputs
from traindeck.jobs.model_requests import Explanation
from traindeck.modalities.base import Modality, Preview
from traindeck.rendering.images import overlay_attributions
from traindeck.rendering.tiles import Tile, build_preview_tile
from traindeck.targets.target import Target

from .elements import render

MAX_CHARACTERS = 20_000
_MAX_CLASS_COUNT = 6
_MAX_BAR_COUNT = 8
_FULL_BAR_LOGITS = 2.0
"""The attribution that fills a bar, unless the example has a larger one."""
_FULL_BAR_DEVIATIONS = 0.5
"""The same for a number, in standard deviations of the label."""


class _ProbabilityBar(NamedTuple):
    name: str
    probability: float
    is_label: bool
    threshold: float | None


def render_prediction(
    target: Target, scores: Array, predicted: Any, *, label: Any = None, thresholds: Array | None = None
) -> str:
    """Render one example's `predicted` label with its interval or probabilities, and its true `label` if it has one."""
    if not target.classes:
        return render("prediction_interval", *scores.tolist(), None if label is None else float(label))
    predicted_names = _list_class_names(target, predicted)
    label_names = [] if label is None else _list_class_names(target, label)
    bars = [
        _ProbabilityBar(
            name, float(scores[index]), name in label_names, None if thresholds is None else thresholds[index]
        )
        for rank, index in enumerate(np.argsort(-scores, kind="stable").tolist())
        if (name := target.classes[index]) in (*label_names, *predicted_names) or rank < _MAX_CLASS_COUNT
    ]
    return render("probability_bars", predicted_names, bars)


def _list_class_names(target: Target, label: Any) -> list[str]:
    json_label = target.to_json_label(label)
    return json_label if isinstance(json_label, list) else [str(json_label)]


def render_attribution_bars(names: Sequence[str], attributions: Array, label_scale: float | None = None) -> str:
    """Render the largest `attributions` on a fixed scale, so that a small one has a short bar in any example.

    They are logits, or with `label_scale` in the units of a label that has this standard deviation.
    """
    indices = np.argsort(-np.abs(attributions), kind="stable")[:_MAX_BAR_COUNT]
    bars = [(names[index].strip() or "(space)", float(attributions[index])) for index in indices]
    min_full_scale = _FULL_BAR_LOGITS if label_scale is None else _FULL_BAR_DEVIATIONS * label_scale
    full_scale = max([min_full_scale, *(abs(value) for _, value in bars)])
    return render("attribution_bars", bars, full_scale, is_in_logits=label_scale is None)


def render_explanation(modality: Modality, example: Inputs, tile: Tile, explanation: Explanation, subject: str) -> str:
    """Render `tile` with a heat map or with bars. `subject` names the class or the number that is explained."""
    target = modality.schema.target
    if target.classes:
        caption, heading = f"Orange spoke for {subject}, and blue against.", f"What spoke for and against {subject}"
    else:
        caption, heading = f"Orange raised {subject}, and blue lowered it.", f"What raised and lowered {subject}"
    preview = modality.build_preview(example, 0, MAX_CHARACTERS, explanation.influence)
    if preview.image is not None and (heat := modality.build_heatmap(explanation.influence)) is not None:
        heat_tile = build_preview_tile(Preview(overlay_attributions(preview.image, heat)), caption)
        return render("large_tiles", [tile, heat_tile])
    html = render("large_tiles", [replace(tile, text=preview.text)])
    if len(explanation.influence):
        html += render("subheading", heading, "in logits" if target.classes else "in the label's units")
        names = modality.list_input_names(explanation.words)
        html += render_attribution_bars(names, explanation.influence, None if target.classes else target.scale)
    return html


def name_explained_output(target: Target, scores: Array) -> str:
    """Return what is explained for an example with these `scores`: its likeliest class or tag, or its value."""
    return target.classes[int(scores.argmax())] if target.classes else target.format_short_label(scores[0])
