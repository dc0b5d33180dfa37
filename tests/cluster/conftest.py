import pytest

import tailrace as tr
from tests.support.clusters import Worker


@pytest.fixture(scope="package")
def shared_workers(tmp_path_factory):
    """Three that no test harms."""
    env = {"TAILRACE_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    with Worker(env=env) as a, Worker(env=env) as b, Worker(env=env) as c:
        yield a, b, c


@pytest.fixture
def start():
    """Starts a worker of the test's own."""
    started = []
    yield lambda *options, **settings: started.append(Worker(*options, **settings)) or started[-1]
    for worker in started:
        worker.kill()


@pytest.fixture
def cluster():
    """That of the default context, which is left as it was."""
    yield tr.cluster.Cluster.of()
    tr.cluster.Cluster.of().disconnect()


@pytest.fixture
def connected(cluster, shared_workers):
    tr.config.experimental_connect_to_host([worker.address for worker in shared_workers])
    return cluster
