import pytest
from script_runs import Script


@pytest.fixture
def script(tmp_path):
    with Script(tmp_path) as made:
        yield made
