"""Reads the files, tables and objects that a user gives to a saved model, as batches of named inputs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from traindeck.core.errors import UserError, describe_error, format_list
from traindeck.core.file_listing import list_files
from traindeck.io.arrays import is_dataframe
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Warn
from traindeck.io.tables.names import ID_NAME, TEXT_NAMES, is_table_name, normalize_name
from traindeck.modalities.base import Modality

if TYPE_CHECKING:
    from traindeck.io.tables.raw_table import RawTable

_FILES_PER_BATCH = 256
_ROWS_PER_BATCH = 20_000


@dataclass(frozen=True)
class NamedInputs:
    """A batch of examples, with the name that each has in the output."""

    names: list[str]
    inputs: Inputs
    ids: dict[str, Any] = field(default_factory=dict)
    """The columns by which a table's rows are known, as Arrow arrays with the source's types."""


class RejectedInputsError(UserError):
    """An error that ends a prediction even for a file in a directory, where other errors only skip the file."""


CheckInputs = Callable[[Inputs], None]


class NamedPath(NamedTuple):
    """A file or directory with the name that the user knows it by, such as an upload's."""

    path: Path
    name: str


def iter_input_batches(
    modality: Modality, sources: Any, warn: Warn, check_inputs: CheckInputs = lambda inputs: None
) -> Iterator[NamedInputs]:
    """Read one or many of: files, directories, DataFrame rows, or any objects that the modality accepts.

    `warn` is told of every file and row that is skipped. `check_inputs` gets each table whole, before its first batch.
    """
    sources = _normalize_inputs(modality, sources)
    if hasattr(sources, "__len__") and not len(sources):
        raise UserError("There are no inputs to predict.")
    first = sources[0] if isinstance(sources, list) else None
    if is_dataframe(sources) or hasattr(first, "keys"):
        from traindeck.io.tables.typed_tables import convert_dataframe, convert_records

        table = (
            convert_dataframe(sources)
            if is_dataframe(sources)
            else convert_records(list(map(dict, sources)), "the input")
        )
        yield from _iter_row_batches(modality, table, str, warn, check_inputs)
    elif _are_paths(modality, sources):
        yield from _read_paths(modality, _name_paths(sources), warn, check_inputs)
    else:
        check_inputs(inputs := modality.read_values(sources))
        yield NamedInputs([str(index) for index in range(len(inputs))], inputs)


def _normalize_inputs(modality: Modality, sources: Any) -> Any:
    """Return a DataFrame, a list, or an object that only the modality can read."""
    if hasattr(sources, "to_frame") and hasattr(sources, "keys"):  # a Series: one row, or a value for each input
        names = [column.name for column in modality.schema.inputs]
        keys = {normalize_name(key) for key in sources.index if isinstance(key, str)}
        if not keys.isdisjoint(map(normalize_name, names)) or (
            keys and len(names) > 1 and not modality.schema.positional
        ):
            return [sources]
        return sources.to_frame(names[0]) if len(names) == 1 else sources.tolist()
    if isinstance(sources, str | Path) or (hasattr(sources, "keys") and not is_dataframe(sources)):
        return [sources]
    return list(sources) if isinstance(sources, Iterable) and not hasattr(sources, "shape") else sources


def _are_paths(modality: Modality, sources: Any) -> bool:
    """Return whether `sources` is a list of paths, rather than of texts or of one row's cells."""
    first = sources[0] if isinstance(sources, list) and sources else None
    return isinstance(first, Path | NamedPath) or (isinstance(first, str) and modality.are_paths(sources))


def _name_paths(paths: list[Any]) -> list[NamedPath]:
    return [path if isinstance(path, NamedPath) else NamedPath(Path(path), str(path)) for path in paths]


def list_input_files(modality: Modality, sources: Any) -> tuple[list[Path], list[Path]]:
    """Return the files that `iter_input_batches` reads, and the other files in the given directories."""
    if not _are_paths(modality, sources := _normalize_inputs(modality, sources)):
        return [], []
    input_files, other_files = [], []
    for path, _ in _name_paths(sources):
        selected, other_names = _select_files(modality, path) if path.is_dir() else ([""], [])
        input_files += [path / file for file in selected]
        other_files += [path / file for file in other_names]
    return input_files, other_files


def _read_paths(
    modality: Modality, sources: list[NamedPath], warn: Warn, check_inputs: CheckInputs
) -> Iterator[NamedInputs]:
    """Yield batches from files and directories. An unreadable file in a directory is skipped with a warning."""
    pending: list[NamedInputs] = []
    count = 0
    for path, name, is_in_directory in _iter_files(modality, sources, warn):
        try:
            content = path.read_bytes() if modality.is_example_file(path.name) else None
            is_table = content is None or content.startswith(b"__label__")  # fastText's files are called .txt
            if pending and (is_table or len(pending) == _FILES_PER_BATCH):
                yield _concatenate_examples(pending)
                pending = []
            if content is None or is_table:
                yield from _read_table_batches(modality, path, name, warn, check_inputs)
            else:
                pending.append(read_example(modality, content, name))
                if unread_part := modality.describe_unread_part(content):
                    warn(f"Skipped {unread_part} of {name}: only the first is read.")
            count += 1
        except RejectedInputsError as error:
            raise UserError(f"In {name}: {error}") from None
        except (UserError, OSError) as error:
            if not is_in_directory:
                raise UserError(describe_error(error)) from None
            warn(f"Skipped: {describe_error(error)}")
    if pending:
        yield _concatenate_examples(pending)
    if not count:
        raise UserError(f"There is nothing in {format_list(source.name for source in sources)} that the model takes.")


def _iter_files(modality: Modality, sources: list[NamedPath], warn: Warn) -> Iterator[tuple[Path, str, bool]]:
    """Yield each file, its display name, and whether it was found in a directory."""
    for path, name in sources:
        if not path.is_dir():
            yield path, name, False
            continue
        selected, other_names = _select_files(modality, path)
        if selected and other_names:
            warn(f"Skipped the files in {name} that are not of the kind that is read: {format_list(other_names)}.")
        for file in selected:
            yield path / file, f"{name.rstrip('/')}/{file}", True


def _select_files(modality: Modality, directory: Path) -> tuple[list[str], list[str]]:
    """Return the files that are examples or, if there are none, the tables; and the other files."""
    files = list_files(directory)
    selected = list(filter(modality.is_example_file, files)) or list(filter(is_table_name, files))
    return selected, sorted(set(files).difference(selected))


def _concatenate_examples(examples: list[NamedInputs]) -> NamedInputs:
    return NamedInputs(
        [example.names[0] for example in examples], Inputs.concatenate([example.inputs for example in examples])
    )


def _read_table_batches(
    modality: Modality, path: Path, name: str, warn: Warn, check_inputs: CheckInputs
) -> Iterator[NamedInputs]:
    """Yield the batches of a table file, and warn of the rows that get no prediction."""
    from traindeck.io.tables.table_files import read_table_file

    schema = modality.schema
    known_names = [column.name for column in schema.columns]
    table = read_table_file(path, known_names=known_names, min_columns=1, has_header=not schema.positional)
    if table.skipped:
        raise UserError(f"In {name}, {table.skipped[0].item} has {table.skipped[0].reason}.")
    for ignored in table.ignored:
        warn(f"Skipped {ignored.item} of {name}: {ignored.reason}.")
    if table.blank_rows:
        warn(f"Skipped the blank rows of {name}: {format_list(table.blank_rows)}.")
    if len(table.columns) == 1 and not table.positional and not any(map(table.has_column, [*known_names, *TEXT_NAMES])):
        warn(f"Skipped the first row of {name}: '{next(iter(table.columns))}' is taken for the header.")
    yield from _iter_row_batches(modality, table, lambda index: f"{name} row {table.rows[index]}", warn, check_inputs)


def _iter_row_batches(
    modality: Modality, table: RawTable, get_name: Callable[[int], str], warn: Warn, check_inputs: CheckInputs
) -> Iterator[NamedInputs]:
    """Yield a table's rows in batches. All rows are parsed and checked first, so an error precedes any output."""
    from traindeck.io.tables.raw_table import is_numeric_column, to_text_column

    check_inputs(inputs := modality.read_table(table, warn))
    input_names = {table.find_column(column.name) for column in modality.schema.inputs}
    id_names = {
        table.find_column(column.name) for column in modality.schema.columns if column.row_id or column.kind == "group"
    }
    id_columns = {
        name: cells if is_numeric_column(cells) else to_text_column(cells)
        for name, cells in table.columns.items()
        if name in id_names or (ID_NAME.fullmatch(name) and name not in input_names)
    }
    for start in range(0, len(inputs), _ROWS_PER_BATCH):
        part = slice(start, start + _ROWS_PER_BATCH)
        ids = {name: cells[part] for name, cells in id_columns.items()}
        yield NamedInputs(list(map(get_name, range(len(inputs))[part])), inputs[part], ids)


def read_example(modality: Modality, content: bytes, name: str) -> NamedInputs:
    """Parse a file's `content` as one example called `name`."""
    try:
        return NamedInputs([name], modality.read_file(content))
    except UserError as error:
        raise UserError(f"{name} cannot be used: {error}.") from None
