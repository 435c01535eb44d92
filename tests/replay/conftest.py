"""The recording that the replay tests share."""

import pytest

import bench
from replay_support import build_recording_config
from support import make_table


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """The directory of a recording of three boosters. Its parent holds data.csv."""
    directory = tmp_path_factory.mktemp("recorded")
    make_table().to_csv(directory / "data.csv", index=False)
    bench.record(
        build_recording_config(directory / "data.csv"),
        out=directory / "recording",
        cache=False,
        debug=True,
    )
    return directory / "recording"
