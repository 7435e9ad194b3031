"""The `Run` object of the Python API."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from traindeck.core.errors import UserError, make_unknown_name_error
from traindeck.core.outputs import write_output
from traindeck.core.terminal import escape_control_characters
from traindeck.evaluation import prediction, slices
from traindeck.evaluation.audit import audit_run
from traindeck.evaluation.embeddings import get_embeddings
from traindeck.evaluation.finding_rules import Finding
from traindeck.evaluation.findings import collect_findings
from traindeck.evaluation.split_evaluation import SplitEvaluation, evaluate_split, load_snapshots
from traindeck.evaluation.threshold_selection import set_threshold
from traindeck.jobs import control, model_requests
from traindeck.runs import editing
from traindeck.runs.artifacts import get_artifact_path
from traindeck.runs.overview import add_overviews
from traindeck.runs.provenance import read_changes
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.runs.system_load import read_load_samples
from traindeck.statistics import example_ranking
from traindeck.targets import classification_report
from traindeck.targets.predictions import Predictions

DataFrame = Any
_MARK_KEYS = ("label_probability", "mark", "correction")
SLICE_COLUMNS = [
    "description",
    "label",
    "count",
    "errors",
    "error_rate",
    "rest_error_rate",
    "p_value",
    "indices",
    "error_pattern",
]


def make_dataframe(rows: Any, **options: Any) -> DataFrame:
    import pandas as pd

    return pd.DataFrame(rows, **options)


def make_examples_dataframe(rows: list[dict[str, Any]], evaluation: SplitEvaluation) -> DataFrame:
    """Return example `rows` as a DataFrame, which has the target's columns even if it is empty."""
    keys = rows[0] if rows else evaluation.describe_examples(np.arange(1))[0]
    leading = [key for key in keys if key not in ("id", *_MARK_KEYS)]
    return make_dataframe(rows, columns=[*leading, "id", *(key for key in _MARK_KEYS if key in keys)])


def emit_warnings(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(escape_control_characters(message), stacklevel=3)


def _emit_warning(message: str) -> None:
    emit_warnings([message])


class Run:
    """A stored run. Every property reads the run's directory again, so it follows a live run."""

    def __init__(self, snapshot: RunSnapshot) -> None:
        self._opened_snapshot = snapshot

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.status}>"

    @property
    def _snapshot(self) -> RunSnapshot:
        return add_overviews([self._opened_snapshot.reread()])[0]

    @property
    def id(self) -> str:
        return self._opened_snapshot.id

    @property
    def path(self) -> Path:
        return self._opened_snapshot.path

    @property
    def name(self) -> str:
        return self._snapshot.name

    @property
    def status(self) -> str:
        return str(self._snapshot.status)

    @property
    def error(self) -> str | None:
        return self._snapshot.record.error

    @property
    def recipe(self) -> str | None:
        return self._snapshot.record.recipe

    @property
    def config(self) -> dict[str, Any]:
        return self._snapshot.record.config

    @property
    def step(self) -> int:
        return self._snapshot.step

    @property
    def train_seconds(self) -> float | None:
        return self._snapshot.seconds

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        return dict(self._snapshot.to_json()["metrics"])

    @property
    def classes(self) -> list[str]:
        return list(evaluate_split(self._snapshot).classes)

    @property
    def target_type(self) -> str | None:
        return self._snapshot.target_type

    @property
    def goal(self) -> str | None:
        return self._snapshot.record.goal

    @property
    def score(self) -> float | None:
        """The best value of its goal."""
        return self._snapshot.score

    @property
    def summary(self) -> dict[str, float]:
        """Each metric's last value."""
        return self._snapshot.logged_metrics.get_last_values()

    @property
    def files(self) -> list[str]:
        return self._snapshot.list_artifacts()

    @property
    def source(self) -> dict[str, Any] | None:
        """The run's `commit`, `branch` and whether it was `dirty`, or None outside a git checkout."""
        checkout = self._snapshot.read_source().checkout
        return checkout.model_dump() if checkout else None

    @property
    def packages(self) -> dict[str, str]:
        return self._snapshot.read_source().packages

    def changes(self) -> str:
        """Return the uncommitted changes that the run started with, as a patch with secrets hidden."""
        return "" if self._opened_snapshot.is_external else read_changes(self._opened_snapshot.directory)

    def file(self, name: str) -> Path:
        """Return the path of the run's copy of the file that was logged as `name`."""
        return get_artifact_path(self._opened_snapshot.directory, name)

    def media(self, tag: str) -> dict[int, list[Any]]:
        """Return the Pillow images or the texts that were logged under `tag`, by step."""
        return self._snapshot.read_events().find_media(tag).decode_steps()

    def system_load(self) -> DataFrame:
        """Return a row for each sample: wall_time, cpu_percent, memory_gib, and the same two for each GPU."""
        samples = [] if self._opened_snapshot.is_external else read_load_samples(self._opened_snapshot.directory)
        return make_dataframe([{"wall_time": sample.wall_time} | sample.to_dict() for sample in samples])

    def scalars(self, *, include_replaced: bool = False) -> DataFrame:
        """Return every logged point, with the columns run, tag, step, wall_time and value."""
        from traindeck.runs.export import build_scalars_table

        table, problems = build_scalars_table([self._snapshot], include_replaced=include_replaced)
        emit_warnings(problems)
        return table.to_pandas()

    def evaluate(self, split: str | None = None) -> dict[str, float]:
        """Return the split's metrics, and for classes the bounds of the accuracy's 95% interval."""
        predictions = self._snapshot.load_predictions(split)
        metrics: dict[str, Any] = predictions.compute_all_metrics().to_dict(predictions.target.type)
        if "accuracy" in metrics:
            metrics["accuracy_low"], metrics["accuracy_high"] = classification_report.compute_accuracy_interval(
                predictions
            )
        return metrics

    def confusion(self, split: str | None = None, *, step: int | None = None) -> DataFrame:
        """Return the confusion matrix, with a row for each label.

        `step` gives the validation matrix during training.
        """
        evaluation = evaluate_split(self._snapshot, split if step is None else "validation")
        if "confusion" not in evaluation.target.panels:
            raise UserError(f"This run predicts {evaluation.target.describe()}, so it has no confusion matrix.")
        snapshots_by_step = {} if step is None else load_snapshots(evaluation.run)
        if step is not None and step not in snapshots_by_step:
            raise UserError(f"There is no snapshot at step {step}. They are at: {list(snapshots_by_step)}.")
        predicted = evaluation.predictions.predicted if step is None else snapshots_by_step[step]
        matrix = classification_report.count_confusions(
            evaluation.predictions.labels, predicted, len(evaluation.classes)
        )
        return make_dataframe(matrix, index=evaluation.classes, columns=evaluation.classes).rename_axis(
            index="label", columns="predicted"
        )

    def per_class(self, split: str | None = None) -> DataFrame:
        scores = classification_report.compute_class_scores(self._load_class_predictions(split))
        return make_dataframe(scores).set_index("name")

    def probabilities(self, split: str | None = None) -> DataFrame:
        """Return a DataFrame with a row for each example, and a column for each class or tag."""
        predictions = self._load_class_predictions(split)
        return make_dataframe(predictions.scores, columns=predictions.classes)

    def _load_class_predictions(self, split: str | None) -> Predictions:
        predictions = self._snapshot.load_predictions(split)
        if not predictions.classes:
            raise UserError("This run predicts a number, so it has no classes. predictions() gives its values.")
        return predictions

    def predictions(self, split: str | None = None) -> DataFrame:
        """Return every example of the split, with the columns of `mistakes`."""
        evaluation = evaluate_split(self._snapshot, split)
        return make_examples_dataframe(evaluation.describe_examples(np.arange(len(evaluation.predictions))), evaluation)

    def mistakes(
        self,
        split: str | None = None,
        *,
        label: object = None,
        predicted: object = None,
        order: example_ranking.MistakeOrder = "confidence",
        near: bool = False,
    ) -> DataFrame:
        """Return every wrong prediction; or with `near`, the 100 correct ones with the smallest margins."""
        evaluation = evaluate_split(self._snapshot, split)
        rows = evaluation.list_mistakes(label=label, predicted=predicted, order=order, near=near)
        return make_examples_dataframe(rows, evaluation)

    def slices(self, split: str | None = None, *, by: str | None = None) -> DataFrame:
        """Return the groups on which the model is much worse; or with `by`, every value of one column or property."""
        rows = slices.list_slice_rows(evaluate_split(self._snapshot, split), by)
        result = make_dataframe(rows, columns=SLICE_COLUMNS)
        result["label"] = make_dataframe(
            [row["label"] for row in rows], columns=["label"], dtype=object
        )  # None stays None
        return result

    def importance(self, split: str | None = None) -> DataFrame:
        """Rank a table's columns by how much shuffling each raises the loss and lowers the accuracy."""
        return make_dataframe(slices.compute_column_importance(evaluate_split(self._snapshot, split)))

    def embeddings(self, split: str | None = None) -> Any:
        """Return the vectors behind the map, as an array with a row for each example."""
        return get_embeddings(evaluate_split(self._snapshot, split)).copy()

    def audit(self) -> DataFrame:
        """Return the data's duplicates, conflicts, leaks, outliers and shortcuts.

        `attrs` has `accuracy_without_leaks`, or the same for the RMSE or F1.
        """
        audited = audit_run(self._snapshot)
        result = make_dataframe(audited.to_rows(), columns=["kind", "evidence", "examples", "column", "columns"])
        result.attrs.update(audited.leak_fields)
        return result

    def mark(self, index: int, verdict: str, *, label: object = None, split: str | None = None) -> None:
        """Store a verdict on an example's label: wrong, fine, drop or clear. With wrong, `label` is the correction."""
        verdicts: dict[str, Any] = {"wrong": "wrong", "fine": "fine", "drop": "drop", "clear": None}
        if verdict not in verdicts:
            raise make_unknown_name_error("verdict", verdict, verdicts)
        snapshot = self._opened_snapshot.reread()
        evaluate_split(snapshot, split).save_mark(snapshot.logdir, int(index), verdicts[verdict], label)

    def threshold(
        self,
        label: object = None,
        *,
        recall: float | None = None,
        precision: float | None = None,
        value: float | None = None,
        clear: bool = False,
    ) -> dict[str, Any]:
        """For two classes or a tag, set the probability from which `predict` answers `label`.

        Return its precision and recall.
        """
        return set_threshold(self._snapshot, label, recall=recall, precision=precision, value=value, clear=clear)

    def findings(self) -> list[Finding]:
        snapshot = self._snapshot
        return collect_findings(snapshot, snapshot.read_events())

    def predict(
        self, inputs: Any, *, output: str | Path | None = None, trust_code: bool = False, allow_unknown: bool = False
    ) -> Any:
        """Predict arrays, Pillow images, files, directories, texts or rows.

        Return a DataFrame with the fields of `predict --json`, and the index of a DataFrame or Series
        of `inputs`; or, with a .csv or .parquet `output`, the number of rows written there. `allow_unknown` accepts a
        column none of whose values were seen in training.
        """
        options = {"trust_code": trust_code, "allow_unknown": allow_unknown}
        if output is not None:
            return prediction.predict_to_file(self._snapshot, inputs, Path(output), _emit_warning, **options)
        import pandas as pd

        rows = prediction.predict(self._snapshot, inputs, _emit_warning, **options)
        has_index = isinstance(inputs, pd.DataFrame | pd.Series) and len(inputs) == len(rows)
        return make_dataframe(rows, index=inputs.index if has_index else None)

    def bundle(self, output: str | Path, *, trust_code: bool = False) -> Path:
        """Write a directory that predicts without Traindeck, and return its path."""
        prediction.create_bundle(self._snapshot, Path(output), trust_code=trust_code)
        return Path(output)

    def explain(self, index: int, split: str | None = None) -> model_requests.Explanation:
        """Return each input's attribution for one example, and the most similar training examples."""
        evaluation = evaluate_split(self._snapshot, split)
        return model_requests.explain_example(
            evaluation.run, evaluation.run.load_model_input(evaluation.split, evaluation.check_index(index))
        )

    def save_recipe(self, path: str | Path) -> None:
        write_output(Path(path), self._snapshot.get_recipe().to_toml())

    def rename(self, name: str) -> None:
        editing.annotate_run(self._snapshot, name=name)

    def hide(self) -> None:
        editing.annotate_run(self._snapshot, hidden=True)

    def unhide(self) -> None:
        editing.annotate_run(self._snapshot, hidden=False)

    def stop(self) -> Run:
        """Stop training, and wait until the run is evaluated and saved."""
        control.stop_run(self._snapshot)
        return self.wait()

    def wait(self) -> Run:
        control.wait_for_run(self._snapshot)
        return self

    def resume(self, *, detach: bool = False, trust_code: bool = False, **settings: Any) -> Run:
        """Continue this run. With settings such as `epochs=5`, return a new run that starts from its weights."""
        run = Run(control.resume_run(self._snapshot, settings, trust_code=trust_code))
        return run if detach else run.wait()
