import stat

import pytest

import traindeck
from traindeck.core.permissions import restrict_tree_permissions


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("source_modes", "expected_file_mode", "expected_directory_mode"),
    [([0o644], 0o644, 0o755), ([0o666], 0o644, 0o755), ([0o640], 0o640, 0o750), ([0o644, 0o400], 0o600, 0o700)],
)
def test_copy_is_as_private_as_its_most_private_source(
    tmp_path, source_modes, expected_file_mode, expected_directory_mode
):
    sources = [tmp_path / f"source{index}" for index in range(len(source_modes))]
    (directory := tmp_path / "copy").mkdir()
    directory.chmod(0o755)
    for file, mode in zip([directory / "file", *sources], [0o644, *source_modes], strict=True):
        file.touch()
        file.chmod(mode)
    restrict_tree_permissions(directory, sources)
    assert (get_mode(directory / "file"), get_mode(directory)) == (expected_file_mode, expected_directory_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_logged_file_is_no_more_readable_than_its_source(tmp_path, mode):
    (source := tmp_path / "weights.bin").touch()
    source.chmod(mode)
    with traindeck.start_run(logdir=tmp_path / "logs") as run:
        run.log_file(source)
    assert get_mode(run.path / "files" / "weights.bin") & ~mode == 0
