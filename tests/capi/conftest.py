import pytest

from tailrace.capi import build
from tailrace.core.errors import OpError


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    """The library, built once. Its folder's name would trip careless quoting."""
    try:
        build.check_toolchain()
    except OpError as error:
        pytest.skip(error.cause)
    return build.install(tmp_path_factory.mktemp("c") / 'it\'s "here"')
