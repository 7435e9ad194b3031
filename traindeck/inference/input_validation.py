"""Reads inputs in batches, and reports the cells that are unlike any in training."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from traindeck.core.errors import format_list
from traindeck.core.formatting import format_count
from traindeck.inference.input_reader import NamedInputs, RejectedInputsError, iter_input_batches
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Warn
from traindeck.modalities.base import MIN_CONCLUSIVE_ROW_COUNT, Modality, Preprocessor, UnfamiliarCells

_MAX_EXAMPLE_COUNT = 3
_DESCRIPTIONS = {
    "unknown": "Categories that training never saw count as missing",
    "blank": "Blanks in columns that had almost none in training are read as the typical value",
    "out_of_range": "Numbers are far outside their range in training, so check their unit",
}
_UNKNOWN_ADVICE = (
    "Spell the values as in training, or accept them with --allow-unknown (in Python, allow_unknown=True)."
)


def iter_validated_batches(
    modality: Modality,
    load_preprocessor: Callable[[], Preprocessor],
    inputs: Any,
    warn: Warn,
    *,
    allow_unknown: bool = False,
) -> Iterator[NamedInputs]:
    """Yield the batches of `inputs`, and then give `warn` one message about all their unfamiliar cells.

    A column whose values are all unknown in a table of 20 rows or more is a `UserError`, unless `allow_unknown`.
    """
    load_preprocessor, findings = cache(load_preprocessor), list[UnfamiliarCells]()

    def check_inputs(table_inputs: Inputs) -> None:
        table_findings = modality.find_unfamiliar_cells(table_inputs, load_preprocessor)
        findings.extend(table_findings)
        unknown_columns = [finding for finding in table_findings if finding.is_whole_column]
        if unknown_columns and len(table_inputs) >= MIN_CONCLUSIVE_ROW_COUNT and not allow_unknown:
            raise RejectedInputsError(" ".join([*map(_describe_unknown_column, unknown_columns), _UNKNOWN_ADVICE]))

    yield from iter_input_batches(modality, inputs, warn, check_inputs)
    if findings:
        warn(describe_unfamiliar_cells(findings))


def _describe_unknown_column(finding: UnfamiliarCells) -> str:
    return (
        f"No value in the column '{finding.column}' was seen in training: it has {_quote_values(finding.examples)}, "
        f"where training had {_quote_values(finding.known_examples)}."
    )


def describe_unfamiliar_cells(findings: list[UnfamiliarCells]) -> str:
    """Return one message with a count for each column."""
    sentences = []
    for kind, description in _DESCRIPTIONS.items():
        counts, examples = Counter[str](), dict[str, list[str]]()
        for finding in findings:
            if finding.kind == kind:
                counts[finding.column] += finding.row_count
                examples.setdefault(finding.column, []).extend(finding.examples)
        details = [
            f"{format_count(count, 'row')} of '{name}'"
            + (f" ({_quote_values(examples[name])})" if examples[name] else "")
            for name, count in counts.items()
        ]
        if details:
            sentences.append(f"{description}: {format_list(details, 20)}.")
    return " ".join(sentences)


def _quote_values(values: list[str]) -> str:
    return ", ".join(f"'{value[:40]}'" for value in list(dict.fromkeys(values))[:_MAX_EXAMPLE_COUNT])
