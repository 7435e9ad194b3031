"""What each target is called in a menu."""

from traindeck.targets.metric_definitions import TargetType

TARGET_TITLES: dict[TargetType, str] = {
    "multiclass": "One class",
    "multilabel": "Several tags",
    "regression": "A number",
}
