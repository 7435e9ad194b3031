"""Reports a column that contradicts the decimal mark or the date order that a model stores."""

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.messages import Warn
from traindeck.io.tables.raw_table import RawTable
from traindeck.modalities.base import MIN_CONCLUSIVE_ROW_COUNT


def check_convention(
    table: RawTable, name: str, convention: str, warn: Warn, *, confirming: Array, conflicting: Array, ambiguous: Array
) -> None:
    """Report ambiguous cells, which are parsed by the stored `convention`, beside cells that contradict it.

    The masks flag the cells that are valid only under `convention`, only under another, and under both.
    """
    if not conflicting.any() or not ambiguous.any():
        return
    conflict_index, ambiguous_index = int(conflicting.argmax()), int(ambiguous.argmax())
    conflict = (
        f"In {table.describe_row(conflict_index)}, '{table.get_text(name, conflict_index)}' in the column '{name}' "
        f"contradicts the {convention} of the training data"
    )
    example = f"'{table.get_text(name, ambiguous_index)}' in row {table.rows[ambiguous_index]}"
    if len(table) >= MIN_CONCLUSIVE_ROW_COUNT and not confirming.any():
        raise UserError(f"{conflict}, so {example} would be misread. Write the column as the training data does.")
    warn(f"{conflict}. Ambiguous cells ({ambiguous.sum():,}, such as {example}) are read with the {convention}.")
