"""Running one function for several replicas, which meet at `merge_call`.

A replica has to be suspended in the middle of Python code, so each has a thread. Only one thread runs at a
time, and always in the replicas' order, so traces and random numbers repeat.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from tailrace.api.distribute.context import Part, Standpoint, active_part, standpoint
from tailrace.api.distribute.strategy import ReplicaContext, Strategy
from tailrace.api.distribute.values import regroup, select_replica
from tailrace.api.state.creators import Creator, variable_creator_scope
from tailrace.api.state.variable import on_device
from tailrace.autodiff.tape import Tape
from tailrace.core.errors import FailedPreconditionError
from tailrace.core.scope import current, switch, wait_for_queue


class _Meeting(NamedTuple):
    merge_fn: Callable[..., Any]
    arguments: tuple[Sequence[Any], Mapping[str, Any]]


class _Finished(NamedTuple):
    result: Any


class _Abandoned(BaseException):
    """Unwinds a replica that waits for a meeting which will not take place."""


class _Replica(ReplicaContext):
    def __init__(self, strategy: Strategy, number: int, work: Callable[[], Any], creator: Creator) -> None:
        super().__init__(strategy, number)
        self._graph = current().graph
        self._replies = SimpleQueue[Any]()
        self._reports = SimpleQueue[_Meeting | _Finished | BaseException]()
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._main, work, creator), name=f"replica {number}", daemon=True
        )

    def advance(self, reply: Any) -> _Meeting | _Finished:
        """Let it run until it wants to meet or has finished. Its error is raised here."""
        wait_for_queue()
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._replies.put(reply)
        if isinstance(report := self._reports.get(), BaseException):
            raise report
        return report

    def abandon(self, waits: bool) -> None:
        self._replies.put(_Abandoned)
        if waits and self._thread.ident is not None:
            self._thread.join()

    def _main(self, work: Callable[[], Any], creator: Creator) -> None:
        try:
            standpoint.set(Standpoint(self._strategy, self))
            active_part.set(Part(self._strategy, self._replica_id, is_replica=True))
            # As in TensorFlow, a tape does not follow the code into its replicas.
            switch(current().replace(layers=tuple(x for x in current().layers if not isinstance(x, Tape))))
            with on_device(self.devices[0]), variable_creator_scope(creator):
                result = work()
                wait_for_queue()
            self._reports.put(_Finished(result))
        except BaseException as error:
            self._reports.put(error)

    def _merge(self, merge_fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if current().graph is not self._graph:
            raise FailedPreconditionError(
                "the replicas cannot meet inside a function, branch or loop that began within strategy.run",
                fix="move the optimizer's step or the all_reduce out of it, or put it around strategy.run",
            ).also(RuntimeError)
        wait_for_queue()
        self._reports.put(_Meeting(merge_fn, (tuple(args), dict(kwargs))))
        if (reply := self._replies.get()) is _Abandoned:
            self._replies.put(_Abandoned)  # In case the replica's code catches it, and asks again.
            raise _Abandoned
        return reply


class _SharedVariables:
    """Where the replicas each make a variable, the first one does, and the others get the same."""

    def __init__(self) -> None:
        self._made: defaultdict[str | None, list[Any]] = defaultdict(list)
        self._taken = Counter[tuple[int, str | None]]()

    def create(self, replica: int, next_creator: Creator, /, **arguments: Any) -> Any:
        made = self._made[name := arguments.get("name")]
        if not replica:
            made.append(variable := next_creator(**arguments))
            return variable
        self._taken[replica, name] += 1
        if (count := self._taken[replica, name]) > len(made):
            raise FailedPreconditionError(
                f"replica {replica} makes a variable {name!r} that the first replica did not",
                fix="make variables in the strategy's scope, before run",
            ).also(RuntimeError)
        return made[count - 1]


def run_replicas(
    strategy: Strategy, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    shared, replicas = _SharedVariables(), []
    for k in range(strategy.num_replicas_in_sync):
        own_args, own_kwargs = select_replica(k, (args, kwargs))
        replicas.append(
            _Replica(strategy, k, partial(fn, *own_args, **own_kwargs), partial(shared.create, k))
        )
    is_interrupted = False
    try:
        return _take_turns(strategy, replicas)
    except KeyboardInterrupt:
        is_interrupted = True  # One of them may be running still.
        raise
    finally:
        for replica in replicas:
            replica.abandon(waits=not is_interrupted)


def _take_turns(strategy: Strategy, replicas: Sequence[_Replica]) -> Any:
    merged = None
    while True:
        reports = [replica.advance(select_replica(k, merged)) for k, replica in enumerate(replicas)]
        meetings = [report for report in reports if isinstance(report, _Meeting)]
        if not meetings:
            return regroup([report.result for report in reports if isinstance(report, _Finished)])
        if len(meetings) != len(replicas):
            raise FailedPreconditionError(
                "some replicas have finished, while others wait in merge_call",
                fix="let all replicas make the same calls of merge_call, all_reduce and the optimizer",
            ).also(RuntimeError)
        args, kwargs = regroup([meeting.arguments for meeting in meetings])
        merged = meetings[0].merge_fn(strategy, *args, **kwargs)
