import pytest

from export_support import export_models


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """The output directory of `export_models`. Tests must not change it."""
    export_models(directory := tmp_path_factory.mktemp("exports"))
    return directory
