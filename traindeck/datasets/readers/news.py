"""20 Newsgroups, split by date: through scikit-learn's download, or from the archive itself."""

import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from traindeck.core.errors import UserError
from traindeck.datasets.examples import SourceExamples, to_split_indices
from traindeck.datasets.readers import archives
from traindeck.datasets.schema_inference.files import make_text_inputs
from traindeck.io.arrow_arrays import make_string_array
from traindeck.modalities.options import DataOptions
from traindeck.targets.labels.array_labels import read_name_labels

GROUPS = ("comp.graphics", "rec.sport.baseball", "sci.space")
_SPLIT_DIRECTORIES = {"20news-bydate-train": "train", "20news-bydate-test": "test"}

Post = tuple[str, str, str, str]
"""Split, group, file name and text."""


def apply_defaults(options: DataOptions) -> DataOptions:
    """Return `options` with the default newsgroups and validation fraction where they are not set."""
    defaults = {"classes": options.classes or GROUPS, "validation_fraction": options.validation_fraction or 0.1}
    return options.model_copy(update=defaults)


def is_news_archive(path: Path) -> bool:
    with suppress(tarfile.TarError, OSError, EOFError), tarfile.open(path) as archive:
        first = archive.next()
        return first is not None and not _SPLIT_DIRECTORIES.keys().isdisjoint(PurePath(first.name).parts[:1])
    return False


def read_news(archive: Path | None, options: DataOptions) -> SourceExamples:
    """Read the posts from `archive`, or download them if it is None."""
    posts = sorted(_iter_downloaded_posts() if archive is None else _iter_archived_posts(archive))
    return SourceExamples.from_content(
        make_text_inputs([text for *_, text in posts]),
        read_name_labels((group for _, group, _, _ in posts), options.label_settings),
        to_split_indices(split for split, *_ in posts),
        make_string_array(f"{group}/{name}" for _, group, name, _ in posts),
    )


def _iter_archived_posts(path: Path) -> Iterator[Post]:
    for name, file in archives.iter_members(path):
        if len(name.parts) == 3 and name.parts[0] in _SPLIT_DIRECTORIES:
            yield _SPLIT_DIRECTORIES[name.parts[0]], name.parts[1], name.name, file.read().decode("latin-1")


def _iter_downloaded_posts() -> Iterator[Post]:
    from sklearn import datasets

    for split in _SPLIT_DIRECTORIES.values():
        try:
            posts = datasets.fetch_20newsgroups(subset=split, n_retries=1)
        except OSError as error:
            raise UserError(
                f"The news dataset could not be downloaded ({error}). Fetch 20news-bydate.tar.gz on another machine, "
                "and give its path as the data: --data PATH/20news-bydate.tar.gz"
            ) from None
        for text, target, file in zip(posts.data, posts.target, posts.filenames, strict=True):
            yield split, posts.target_names[target], PurePath(file).name, text
