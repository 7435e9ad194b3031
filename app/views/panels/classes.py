"""The Classes view of the Mistakes page: each class's scores, and the calibration curve."""

import streamlit as st
from traindeck.core.formatting import format_percent
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.rendering import tables
from traindeck.rendering.charts import build_reliability_chart
from traindeck.rendering.threshold_descriptions import describe_effect
from traindeck.targets import classification_report

from ...components import elements
from ...components.elements import show


def show_classes_view(evaluation: SplitEvaluation) -> None:
    left, right = st.columns(2, gap="large")
    with left:
        show("table", tables.build_per_class_table(evaluation))
        show("muted_text", describe_effect(evaluation))
    with right:
        calibration = classification_report.compute_calibration_curve(evaluation.predictions)
        show(
            "heading",
            f"Calibration error {format_percent(calibration.error)}",
            "Below the dotted line the model is too sure, and above it too shy.",
        )
        elements.show_charts([build_reliability_chart(calibration)], key="reliability", height=380)
