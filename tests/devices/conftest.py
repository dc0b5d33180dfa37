import pytest

import tailrace as tr
from tailrace.core.scope import PLAIN, current


@pytest.fixture
def context():
    context = tr.eager.Context(3)
    yield context
    context.close()


@pytest.fixture(autouse=True)
def ends_on_the_shortest_path():
    yield
    assert current() is PLAIN
