import os
from unittest import mock

import pytest

from tailrace import storage
from tailrace.storage.stores import failures
from tests.support import object_stores
from tests.support.fault_server import FaultServer


@pytest.fixture(scope="module", autouse=True)
def closed_environment(tmp_path_factory):
    environment = object_stores.closed_environment(tmp_path_factory.mktemp("home"))
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(failures, "FIRST_PAUSE", 0.001),
    ):
        yield


@pytest.fixture(scope="module")
def running_server(closed_environment):
    with FaultServer() as server:
        for scheme in ("s3", "gs", "http"):
            object_stores.point_at(scheme, server.address)
        yield server


@pytest.fixture
def server(running_server):
    running_server.reset()
    for scheme in ("s3", "gs", "http"):
        storage.filesystem_for(f"{scheme}://").flush_caches()
    return running_server


@pytest.fixture
def configure(server):
    """Change a scheme's settings for one test."""
    changed = set()

    def change(url, address=server.address, **settings):
        changed.add(scheme := url.partition(":")[0])
        object_stores.point_at(scheme, address, **settings)

    yield change
    for scheme in changed:
        with mock.patch.dict(os.environ, object_stores.closed_environment(os.environ["HOME"]), clear=True):
            object_stores.point_at(scheme, server.address)


@pytest.fixture(params=["s3", "gs"])
def bucket(request, server):
    return f"{request.param}://b"


@pytest.fixture(params=["s3", "gs", "http"])
def source(request, server):
    """The server's bucket, by each of the schemes that can read it."""
    return f"{server.address}/b" if request.param == "http" else f"{request.param}://b"
