"""The contract of every target, checked with a real run of each learner on each modality."""

import ast
import json
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pytest
import tiny_encoders
from PIL import Image
from samples import ROOT, get_example_names
from sklearn import metrics as sklearn_metrics

import traindeck
from traindeck.evaluation.embeddings import compute_map
from traindeck.evaluation.slices import list_feature_names
from traindeck.evaluation.split_evaluation import evaluate_split
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.registry import TARGETS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EXAMPLE_COUNT = 160
LEARNERS = {
    ("rows", "trees"): {"steps": 60, "learning_rate": 0.15},
    ("rows", "mlp"): {"hidden": 16, "steps": 150, "learning_rate": 0.02},
    ("texts", "pretrained"): {},
    ("texts", "tfidf"): {"steps": 100},
    ("pictures", "pretrained"): {"encoder_size": 28},
    ("pictures", "quick"): {"steps": 100, "filters": "8,8", "batch_size": 32},
}
ENCODER_WRITERS = {"texts": tiny_encoders.write_text_encoder, "pictures": tiny_encoders.write_image_encoder}
SUSPECT_OPTIONS = {"mlp": ("train", 2), "tfidf": ("validation", None), "quick": ("validation", None)}
"""The split and the fold count for the networks, which store no out-of-fold predictions."""
BUNDLED_LEARNER = ("rows", "trees")
PREDICTION_FIELDS = {
    "multiclass": ["input", "predicted", "confidence", "probabilities"],
    "multilabel": ["input", "predicted", "probabilities"],
    "regression": ["input", "predicted", "lower", "upper"],
}


def make_labels(target_type, factors, rng):
    """Return labels that follow from two binary `factors` for each example."""
    if target_type == "regression":
        return (factors @ [300, 200] + rng.normal(1000, 20, len(factors))).round(2)
    if target_type == "multiclass":
        return np.array(["neither", "one", "both"])[factors.sum(axis=1)]
    return [";".join(np.array(["warm", "green"])[row == 1]) or "(none)" for row in factors]


def make_inputs(modality, factors, rng, directory):
    """Return input columns that show `factors`. Images are written to `directory`."""
    if modality == "rows":
        sizes = factors[:, 0] * 5 + rng.normal(size=len(factors))
        shades = np.array(["grey", "green"])[factors[:, 1]]
        return {"size": sizes.round(3), "shade": shades, "noise": rng.random(len(factors)).round(4)}
    if modality == "texts":
        words = np.array([["orbit rocket", "goal match"], ["moon launch", "pitch season"]])[[0, 1], factors]
        return {
            "text": [
                " ".join([*row, *rng.choice(["the", "a", "of", "and"], 6), f"n{rng.integers(10**6)}"]) for row in words
            ]
        }
    for index, (red, green) in enumerate(factors):
        pixels = rng.normal([50 + 150 * red, 50 + 150 * green, 120], 15, (12, 12, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / f"{index}.png")
    return {"file": [f"{index}.png" for index in range(len(factors))]}


def compute_expected_metrics(target_type, predictions):
    labels, scores, predicted = predictions.labels, predictions.scores, predictions.predicted
    if target_type == "regression":
        return {
            "rmse": sklearn_metrics.root_mean_squared_error(labels, predicted),
            "mae": sklearn_metrics.mean_absolute_error(labels, predicted),
            "r2": sklearn_metrics.r2_score(labels, predicted),
            "interval_coverage": np.mean((scores[:, 1] <= labels) & (labels <= scores[:, 2])),
        }
    if target_type == "multiclass":
        return {
            "accuracy": sklearn_metrics.accuracy_score(labels, predicted),
            "loss": sklearn_metrics.log_loss(labels, scores),
        }
    return {
        "f1": sklearn_metrics.f1_score(labels, predicted, average="macro"),
        "micro_f1": sklearn_metrics.f1_score(labels, predicted, average="micro"),
        "average_precision": sklearn_metrics.average_precision_score(labels, scores),
        "auc": sklearn_metrics.roc_auc_score(labels, scores),
        "loss": sklearn_metrics.log_loss(labels.ravel(), scores.ravel()),
    }


def to_scores(rows):
    """Return the rows of `predict` in the form of stored scores."""
    if "probabilities" in rows:
        return np.array([list(row.values()) for row in rows.probabilities])
    return rows[["predicted", "lower", "upper"]].to_numpy()


class Case:
    """A trained run, and its test examples as a user would give them to `predict`."""

    def __init__(self, target_type, modality, recipe, directory, train):
        rng = np.random.default_rng(zlib.crc32(f"{target_type} {modality} {recipe}".encode()))  # no marks are shared
        factors = rng.integers(0, 2, (EXAMPLE_COUNT, 2))
        inputs = pd.DataFrame(make_inputs(modality, factors, rng, directory))
        table = inputs.assign(label=make_labels(target_type, factors, rng))
        table = table.iloc[[*range(EXAMPLE_COUNT), EXAMPLE_COUNT - 1]]  # the last example has a copy
        table.to_csv(directory / "all.csv", index=False)
        settings = LEARNERS[modality, recipe] | {"data": directory / "all.csv"}
        if recipe == "pretrained":
            settings["encoder"] = str(ENCODER_WRITERS[modality](directory / "encoder"))
        self.target_type, self.recipe, self.directory = target_type, recipe, directory
        self.train = lambda **changes: train(recipe, **settings | changes)
        self.run = self.train()
        self.snapshot = RunSnapshot.read(self.run.path)
        self.target, self.predictions = self.snapshot.record.data.target, self.snapshot.load_predictions("test")
        names = get_example_names(self.snapshot.load_dataset().load_split("test"))
        if modality == "pictures":
            self.test_inputs = [directory / name for name in names]
        else:
            self.test_inputs = table[list(inputs)].iloc[[int(name.split()[1]) - 2 for name in names]]


def check_metrics(case):
    expected, actual = compute_expected_metrics(case.target_type, case.predictions), case.run.metrics["test"]
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert next(iter(actual)) == next(iter(expected))
    assert actual[{"regression": "r2", "multiclass": "accuracy", "multilabel": "f1"}[case.target_type]] > 0.75


def check_predictions(case):
    rows = case.run.predict(case.test_inputs)
    assert list(rows) == PREDICTION_FIELDS[case.target_type]
    assert to_scores(rows) == pytest.approx(case.predictions.scores, rel=2e-3, abs=2e-3)
    assert to_scores(case.run.predict(case.test_inputs[3:4])) == pytest.approx(to_scores(rows)[3:4], rel=1e-4, abs=1e-4)
    expected = list(map(case.target.to_json_label, case.predictions.predicted))
    assert rows.predicted.tolist() == (pytest.approx(expected, rel=2e-3) if "lower" in rows else expected)


def check_output_files(case):
    rows = case.run.predict(case.test_inputs)
    for suffix, read_table in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
        assert case.run.predict(case.test_inputs, output=case.directory / f"out.{suffix}") == len(rows)
        table = read_table(case.directory / f"out.{suffix}")
        score_names = [f"probability_{name}" for name in case.target.classes] or ["predicted", "lower", "upper"]
        assert table[score_names].to_numpy() == pytest.approx(to_scores(rows), rel=1e-5, abs=1e-6)
        cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in table.predicted]
        parse_label = case.target.parse_label
        assert np.array(list(map(parse_label, cells))) == pytest.approx(
            np.array(list(map(parse_label, rows.predicted)))
        )


def check_mistakes(case):
    mistakes = case.run.mistakes("test")
    assert sorted(mistakes["index"]) == np.flatnonzero(case.predictions.is_wrong).tolist()
    assert mistakes.label.tolist() == list(map(case.target.to_json_label, case.predictions.labels[mistakes["index"]]))


def check_explanation(case):
    explanation = case.run.explain(0, "test")
    assert len(explanation.influence) == len(case.snapshot.get_modality().list_input_names(explanation.words))
    assert np.isfinite(explanation.influence).all()
    assert explanation.influence.any()


def check_slices_and_map(case):
    assert (case.run.slices("test")["errors"] > 0).all()
    evaluation = evaluate_split(case.snapshot, "test")
    assert case.run.slices("test", by=list_feature_names(evaluation)[0])["count"].sum() == len(case.predictions)
    points = compute_map(evaluation).points
    assert points.shape == (len(case.predictions), 2)
    assert np.isfinite(points).all()


def check_audit_and_findings(case):
    id_lists = [[example["id"] for example in examples] for examples in case.run.audit().examples]
    assert any(first.removesuffix("-0") + "-1" in ids for ids in id_lists for first in ids)
    assert "diverged" not in {finding.kind for finding in case.run.findings()}


def check_correction_loop(case):
    """Plant a wrong label with a mark, retrain, and find it again among the first suspects."""
    split, folds = SUSPECT_OPTIONS.get(case.recipe, ("train", None))
    labels = case.snapshot.load_dataset().load_split(split).labels
    if case.target_type == "regression":
        wrong_label = 3_000.0
    else:
        wrong_label = case.target.to_json_label(~labels[0] if case.target_type == "multilabel" else (labels[0] + 1) % 3)
    case.run.mark(0, "wrong", label=wrong_label, split=split)
    retrained = case.train(corrections=True)
    assert RunSnapshot.read(retrained.path).record.data.splits[split].relabelled == 1
    case.run.mark(0, "clear", split=split)
    suspects = traindeck.suspects(retrained, split=split, folds=folds)
    assert suspects[suspects["index"] == 0].label.tolist() == [wrong_label]
    assert 0 in suspects["index"][:3].tolist()
    comparison = traindeck.compare(case.run, retrained)
    assert comparison["metric"] == next(iter(case.run.metrics["test"]))
    assert comparison["interval"][0] <= comparison["difference"] <= comparison["interval"][1]
    traindeck.report(case.run, retrained, output=case.directory / "report.html")
    assert retrained.name in (case.directory / "report.html").read_text("utf-8")


def check_bundle(case):
    case.test_inputs.to_csv(case.directory / "new.csv", index=False)
    script = case.run.bundle(case.directory / "bundle") / "predict.py"
    output = subprocess.check_output([sys.executable, script, case.directory / "new.csv"], cwd=case.directory)
    rows, expected = pd.DataFrame(json.loads(output)), case.run.predict(case.directory / "new.csv")
    assert list(rows) == list(expected)
    assert to_scores(rows) == pytest.approx(to_scores(expected))


CHECKS = [
    *(check_metrics, check_predictions, check_output_files, check_mistakes, check_explanation),
    *(check_slices_and_map, check_audit_and_findings, check_correction_loop),
]


@pytest.mark.parametrize(("modality", "recipe"), LEARNERS)
@pytest.mark.parametrize("target_type", TARGETS)
def test_whole_loop_works(target_type, modality, recipe, train, tmp_path, subtests):
    """The checks are subtests, so that parallel workers do not each train the run."""
    case = Case(target_type, modality, recipe, tmp_path, train)
    assert (case.snapshot.record.data.target_type, case.snapshot.record.data.modality) == (target_type, modality)
    for check in [*CHECKS, check_bundle] if (modality, recipe) == BUNDLED_LEARNER else CHECKS:
        with subtests.test(check.__name__):
            check(case)


def find_target_branches(source):
    """Return the lines of `source` that compare, match or index by a target's type, or that import its class."""
    class_names = {target.__name__ for target in TARGETS.values()}

    def is_type(node):
        return isinstance(node, ast.Constant) and node.value in TARGETS

    def is_branch(node):
        match node:
            case ast.Compare(left=left, comparators=[right]):
                return any(map(is_type, [left, right, *getattr(right, "elts", ())]))
            case ast.MatchValue(value=value):
                return is_type(value)
            case ast.Dict(keys=keys):
                return any(map(is_type, keys))
            case ast.alias(name=name) | ast.Attribute(attr=name):
                return name in class_names
        return False

    return [node.lineno for node in ast.walk(ast.parse(source)) if is_branch(node)]


@pytest.mark.parametrize(
    "source",
    [
        "if 'regression' != kind: pass",
        "if kind in ('multilabel', 'multiclass'): pass",
        "match kind:\n case 'multilabel': pass",
        "loss = {'regression': 1}[kind]",
        "from traindeck.targets.regression import Regression",
    ],
)
def test_every_form_of_branch_is_detected(source):
    assert find_target_branches(source)


def test_only_targets_package_branches_on_target_type():
    branches = [
        f"{file.relative_to(ROOT)}:{line}"
        for package in ("traindeck", "trainers", "app")
        for file in (ROOT / package).rglob("*.py")
        if not file.is_relative_to(ROOT / "traindeck/targets")
        and any(name in file.read_text("utf-8").lower() for name in TARGETS)
        for line in find_target_branches(file.read_text("utf-8"))
    ]
    assert branches == []
