import pytest
from stand_ins import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)
