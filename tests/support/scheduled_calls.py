"""An event loop that a test turns by hand, for making calls through a scheduler."""

from functools import partial
from queue import SimpleQueue

from tailrace.serving.scheduling.scheduler import Scheduler
from tailrace.serving.settings import Limits


class Answer:
    def __init__(self):
        self.outcomes, self.request = [], None


class Client:
    def __init__(self, batching=None, **limits):
        self.scheduler = Scheduler(Limits(**{"seconds": 600, **limits}), batching)
        self._callbacks = SimpleQueue()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.scheduler.close()

    def call_soon(self, callback, *arguments):
        self._callbacks.put(partial(callback, *arguments))

    call_soon_threadsafe = call_soon

    def submit(self, call, seconds=None):
        note = (answer := Answer()).outcomes.append
        answer.request = self.scheduler.submit(call, self, lambda x, error: note(error or x), seconds)
        return answer

    def turn(self):
        while not self._callbacks.empty():
            self._callbacks.get()()

    def wait(self, answer):
        """Its result or its error."""
        while not answer.outcomes:
            self._callbacks.get(timeout=120)()
        (outcome,) = answer.outcomes
        return outcome

    def together(self, calls):
        """They arrive in one turn of the loop."""
        return [self.wait(answer) for answer in list(map(self.submit, calls))]

    def run(self, call, seconds=None):
        if isinstance(outcome := self.wait(self.submit(call, seconds)), Exception):
            raise outcome
        return outcome
