import pytest

from tests.support.served_models import save_half_plus


@pytest.fixture(scope="session")
def half_plus_two(tmp_path_factory):
    """A base path whose version 1 gives y = x / 2 + 2. It is shared, so copy it to change it."""
    return save_half_plus(tmp_path_factory.mktemp("models") / "half_plus_two" / "1").parent
