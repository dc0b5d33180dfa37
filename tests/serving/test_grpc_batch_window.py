"""When the gRPC server lets the scheduler run what it has been given."""

from types import SimpleNamespace

import pytest

from tailrace.serving.grpc import batch_window


class Scene:
    """A loop and a clock that move only when they are told to."""

    def __init__(self):
        self.now, self.arriving, self.soon, self.waiting, self.batches = 1.0, {}, [], 0, []
        self.window = batch_window.BatchWindow(SimpleNamespace(call_soon=self.soon.append), self.arriving)

    def submit(self):
        if not self.waiting:
            self.window.call_soon(self.run)
        self.waiting += 1
        self.window.note_request()

    def run(self):
        self.batches.append(self.waiting)
        self.waiting = 0

    def wait(self, seconds):
        self.now += seconds
        for _ in range(len(self.soon)):
            self.soon.pop(0)()


@pytest.fixture
def scene(monkeypatch):
    monkeypatch.setattr(batch_window, "monotonic", lambda: scene.now)
    scene = Scene()
    return scene


def test_a_lone_client_never_waits_even_beside_a_silent_call(scene):
    scene.arriving["silent"] = 0.5
    for count in range(1, 4):
        scene.submit()
        assert scene.batches == [1] * count


def test_a_crowd_shares_windows_of_bounded_length_until_it_has_gone(scene):
    scene.arriving["other"] = scene.now
    for _ in range(40):
        scene.submit()
        scene.wait(0.00021)
        scene.arriving.clear()
    assert scene.batches == [10] * 4
    for _ in range(10):
        scene.submit()
        scene.wait(0.001)
    assert scene.batches[4:] == [1] * 10
    scene.submit()
    assert not scene.waiting
