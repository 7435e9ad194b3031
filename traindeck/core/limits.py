"""Limits on the size of a dataset. Each is checked before the memory or disk space is allocated."""

from traindeck.core.errors import UserError

EXAMPLES = 2_000_000
COLUMNS = 60_000
CLASSES = 1_000
PREDICTIONS = 500_000_000
"""The maximum of examples times classes, since a run stores one probability for each pair."""
IMAGE_PIXELS = 150_000_000
PREPARED_BYTES = 4 * 2**30
TABLE_BYTES = 2**30
UNPACKED_BYTES = 20 * 2**30


def check_limit(unit: str, amount: int, limit: int, advice: str = "Use a part of the data.") -> None:
    """Raise `UserError` if `amount` exceeds `limit`. `unit` names what is counted, such as `rows`."""
    if amount > limit:
        raise UserError(f"The data has {amount:,} {unit}, and the limit is {limit:,}. {advice}")


def check_table(row_count: int, column_count: int) -> None:
    """Raise `UserError` if a table has too many rows, columns or cells."""
    check_limit("rows", row_count, EXAMPLES)
    check_limit("columns", column_count, COLUMNS, "Use fewer columns, or save the numbers as an .npz file.")
    check_limit("bytes of numbers", 8 * row_count * column_count, PREPARED_BYTES)


def check_images(count: int, shape: tuple[int, ...]) -> None:
    """Raise `UserError` if `count` images of `shape` (height, width, channels) exceed the memory limit."""
    size = count * shape[0] * shape[1] * shape[2]
    check_limit(f"pixel values at {shape[1]}x{shape[0]}", size, PREPARED_BYTES, "Set a smaller image_size.")
