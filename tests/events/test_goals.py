import pytest
from hypothesis import given
from hypothesis import strategies as st

from traindeck import UserError
from traindeck.events.goals import Goal, find_metric, name_metrics

KEYS = [("train", "loss"), ("validation", "loss"), ("validation", "wer"), ("train", "val_cer"), ("", "lr")]


@pytest.mark.parametrize("text", ["wer", "min:", "lowest:wer", "min wer", ""])
def test_goal_requires_direction_and_metric(text):
    with pytest.raises(UserError, match="min:METRIC or max:METRIC"):
        Goal.parse(text)


def test_metric_name_may_contain_colon():
    assert Goal.parse("max:mAP@.5:.95") == Goal("max", "mAP@.5:.95")


@pytest.mark.parametrize(
    ("name", "key"),
    [("wer", KEYS[2]), ("validation/wer", KEYS[2]), ("train/loss", KEYS[0]), ("val_cer", KEYS[3]), ("cer", None)],
)
def test_metric_is_found_by_tag_or_split_and_tag(name, key):
    assert find_metric(name, KEYS) == key


def test_exact_tag_takes_precedence():
    assert find_metric("validation/wer", [*KEYS, ("train", "validation/wer")]) == ("train", "validation/wer")


def test_ambiguous_metric_name_error_lists_choices():
    with pytest.raises(UserError, match="train/loss, validation/loss"):
        find_metric("loss", KEYS)


@given(st.sets(st.tuples(st.sampled_from(["", "train", "val"]), st.sampled_from(["loss", "val_loss", "eval/f1"]))))
def test_every_display_name_resolves_to_its_metric(keys):
    for key, name in name_metrics(keys).items():
        assert find_metric(name, keys) == key
