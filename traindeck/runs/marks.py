"""The user's verdicts on labels. A mark follows its example's id, and the source data is never changed."""

import codecs
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from pydantic import TypeAdapter, ValidationError

from traindeck.core import locks
from traindeck.core.csv_output import format_csv, unescape_formula
from traindeck.core.errors import UserError, format_list
from traindeck.core.files import write_atomic
from traindeck.core.frozen_model import FrozenModel
from traindeck.datasets.corrections import ID_PATTERN, Correction
from traindeck.runs.run_directory import STATE_DIRECTORY
from traindeck.targets.target import Target

Verdict = Literal["wrong", "fine", "drop"]


class Mark(FrozenModel):
    verdict: Verdict
    source: str
    split: str
    index: int
    name: str
    label: str
    """The label in the source."""
    predicted: str
    digest: str
    id: str = ""
    """Empty in marks that were made before examples had ids."""
    correction: str = ""
    """The correct label, if the verdict is `wrong`. Without it, the mark is unresolved."""
    copy_count: int = 1
    """How many copies the example had when it was marked."""

    def to_correction(self) -> Correction | None:
        """Return this mark as a correction, which keeps the label if it changes nothing. None if it has no id."""
        if not re.match(ID_PATTERN, self.id):
            return None
        corrected = None if self.verdict == "drop" else self.correction or self.label
        return Correction(id=self.id, label=self.label, corrected=corrected, copy_count=self.copy_count)

    @property
    def key(self) -> MarkKey:
        return self.id or (self.digest if ":" in self.digest else self.digest[:16]), self.label


MarkKey = tuple[str, str]
"""An example's id and its label, so that a mark lapses once the label is changed in the source."""
Marks = dict[MarkKey, Mark]


def _get_marks_file(logdir: Path) -> Path:
    return logdir / STATE_DIRECTORY / "marks.json"


def read_marks(logdir: Path) -> Marks:
    try:
        marks = TypeAdapter(list[Mark]).validate_json(_get_marks_file(logdir).read_bytes())
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise UserError(
            f"{_get_marks_file(logdir)} is damaged. Repair it, or move it away to start with no marks."
        ) from None
    return {mark.key: mark for mark in marks}


def update_marks(logdir: Path, *, remove: Collection[MarkKey] = (), add: Iterable[Mark] = ()) -> None:
    """Atomically remove the marks with the keys `remove`, and store the marks `add`."""
    _get_marks_file(logdir).parent.mkdir(parents=True, exist_ok=True)
    with locks.wait_for_lock(_get_marks_file(logdir).with_suffix(".lock")):
        remaining = {key: mark for key, mark in read_marks(logdir).items() if key not in remove}
        marks = list((remaining | {mark.key: mark for mark in add}).values())
        write_atomic(_get_marks_file(logdir), TypeAdapter(list[Mark]).dump_json(marks, indent=1))


def format_marks_csv(logdir: Path) -> str:
    return format_csv(list(Mark.model_fields), ([value for _, value in mark] for mark in read_marks(logdir).values()))


def read_corrections(logdir: Path) -> list[Correction]:
    """Return the marks that relabel or drop an example, as corrections."""
    candidates = (mark.to_correction() for mark in read_marks(logdir).values())
    return [correction for correction in candidates if correction and correction.corrected != correction.label]


def import_marks(logdir: Path, file: Path) -> list[Mark]:
    """Add the marks in a table that `format_marks_csv` wrote, and a spreadsheet may have saved: all, or none."""
    from traindeck.io.tables.raw_table import to_text_column
    from traindeck.io.tables.table_files import read_table_file

    if file.read_bytes().removeprefix(codecs.BOM_UTF8).strip() == ",".join(Mark.model_fields).encode():
        return []
    table, marks = read_table_file(file, known_names=list(Mark.model_fields)), []
    if not (
        table.has_column("verdict")
        and table.has_column("label")
        and (table.has_column("id") or table.has_column("digest"))
    ):
        raise UserError(f"{file.name} needs the columns verdict, label and id, as `traindeck marks` prints them.")
    for skipped in table.skipped:
        raise UserError(f"Nothing was imported. In {file.name}, {skipped.item} has {skipped.reason}.")
    columns = {
        name: to_text_column(table.get_column(name)).to_pylist() for name in filter(table.has_column, Mark.model_fields)
    }
    for row_index in range(len(table)):
        try:
            marks.append(_parse_mark_row({name: cells[row_index] for name, cells in columns.items()}))
        except UserError as error:
            raise UserError(f"Nothing was imported. In {table.describe_row(row_index)}: {error}.") from None
    targets = _list_targets(logdir)
    for index, mark in enumerate(marks):
        try:
            marks[index] = _respell_labels(mark, targets)
        except UserError as error:
            raise UserError(f"Nothing was imported. In {table.describe_row(index)}: {error}.") from None
    update_marks(logdir, add=marks)
    return marks


def _list_targets(logdir: Path) -> list[Target]:
    """Return the target of each dataset that has a run in `logdir`."""
    from traindeck.runs.logdir import find_runs

    return list(dict.fromkeys(run.record.data.target for run in find_runs(logdir) if run.record.data))


def _respell_labels(mark: Mark, targets: list[Target]) -> Mark:
    """Spell the mark's labels as a run's target does, since a spreadsheet turns `True` into `TRUE` and `01` into `1`.

    Raises `UserError` if the log directory has runs, and the label is not clearly one of theirs.
    """
    from traindeck.io.arrow_arrays import make_string_array
    from traindeck.io.tables.categories import normalize_categories

    labels = [label for label in (mark.label, mark.correction) if label]
    class_lists = [target.classes for target in targets]
    if not class_lists or any(set(labels) <= set(classes) for classes in class_lists):
        return mark
    candidates = set()
    for classes in filter(None, class_lists):
        class_keys = normalize_categories(make_string_array(name.strip() for name in classes)).to_pylist()
        respelled = [
            label if label in classes else classes[class_keys.index(key)] if class_keys.count(key) == 1 else None
            for label, key in zip(labels, normalize_categories(make_string_array(labels)).to_pylist(), strict=True)
        ]
        if respelled[0]:
            candidates.add((respelled[0], respelled[-1] or mark.correction))
    for target in [] if candidates else targets:  # a number, or several tags
        with suppress(UserError):
            spellings = [target.format_label(target.parse_label(label)) for label in labels]
            candidates.add((spellings[0], spellings[-1]))
    if len(candidates) != 1:
        raise UserError(f"the label '{mark.label}' is not clearly a class of any run here. Spell it as your data does")
    label, correction = candidates.pop()
    return mark.model_copy(update={"label": label, "correction": correction if mark.correction else ""})


def _parse_mark_row(row: dict[str, str]) -> Mark:
    cells = {name: unescape_formula(row.get(name, "")) for name in Mark.model_fields}
    verdict, index = cells["verdict"].lower(), cells["index"].removesuffix(".0") or "0"
    if verdict not in get_args(Verdict):
        raise UserError(f"the verdict cannot be '{verdict}'. It allows {format_list(get_args(Verdict))}")
    if not re.fullmatch(ID_PATTERN, cells["id"]) and (
        cells["id"] or not cells["digest"] or verdict == "drop" or cells["correction"]
    ):
        raise UserError(f"'{cells['id']}' is not an example's id")
    if not cells["label"]:
        raise UserError("the label is empty. Give the one that your files have")
    if cells["correction"] and (verdict != "wrong" or cells["correction"] == cells["label"]):
        raise UserError("a correction goes with the verdict wrong, and differs from the label")
    if not re.fullmatch("[0-9]{1,12}", index):
        raise UserError(f"the index cannot be '{index}'")
    if not re.fullmatch("[0-9]{1,9}", copy_count := cells["copy_count"].removesuffix(".0") or "1"):
        raise UserError(f"the copy_count cannot be '{copy_count}'")
    return Mark.model_validate(cells | {"verdict": verdict, "index": int(index), "copy_count": int(copy_count)})
