"""Sessions that initialize or restore their variables, call hooks, and say when to stop. All are local."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tailrace.api.control.graph_scopes import group
from tailrace.api.summary.v1 import merge_all
from tailrace.api.training.coordinator import Coordinator
from tailrace.api.v1 import variables
from tailrace.api.v1.default_graph import get_default_graph
from tailrace.api.v1.graph_collections import add_to_collection, get_collection
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.session import Session
from tailrace.api.v1.training import hooks as basic
from tailrace.api.v1.training.saver import Saver
from tailrace.core import protos
from tailrace.core.errors import (
    FailedPreconditionError,
    OutOfRangeError,
    UnimplementedError,
    invalid,
    listing,
)
from tailrace.formats.checkpoint.state import get_checkpoint_state

_USUAL: Any = object()


def start_queue_runners(
    sess: Any = None,
    coord: Any = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = GraphKeys.QUEUE_RUNNERS,
) -> list[Any]:
    """Scripts call it whether or not they have queues. A graph that has any is refused."""
    if (get_default_graph() if sess is None else sess.graph).get_collection(collection):
        raise UnimplementedError(
            "the graph has queue runners", fix="feed what its queues give, or use tr.data"
        )
    return []


@dataclass(eq=False)
class Scaffold:
    """The operations that prepare a session. `finalize` finds or makes those not given."""

    init_op: Any = None
    init_feed_dict: Any = None
    init_fn: Callable[["Scaffold", Session], object] | None = None
    ready_op: Any = None
    ready_for_local_init_op: Any = None
    local_init_op: Any = None
    summary_op: Any = None
    saver: Any = None
    copy_from_scaffold: "Scaffold | None" = None
    local_init_feed_dict: Any = None

    def __post_init__(self) -> None:
        for name, value in vars(self.copy_from_scaffold).items() if self.copy_from_scaffold else ():
            if getattr(self, name) is None:
                setattr(self, name, value)

    @staticmethod
    def default_local_init_op() -> Any:
        return group(variables.local_variables_initializer(), variables.tables_initializer())

    @staticmethod
    def get_or_default(arg_name: str, collection_key: str, default_constructor: Callable[[], Any]) -> Any:
        if len(found := get_collection(collection_key)) > 1:
            cause, fix = (
                f"the collection {collection_key!r} has several items",
                f"give the Scaffold a {arg_name}",
            )
            raise FailedPreconditionError(cause, fix=fix).also(RuntimeError)
        if found:
            return found[0]
        if (made := default_constructor()) is not None:
            add_to_collection(collection_key, made)
        return made

    def finalize(self) -> Self:
        """The graph cannot change afterwards."""
        parts: dict[str, tuple[str, Callable[[], Any]]] = {
            "init_op": (GraphKeys.INIT_OP, variables.global_variables_initializer),
            "ready_op": (GraphKeys.READY_OP, variables.report_uninitialized_variables),
            "local_init_op": (GraphKeys.LOCAL_INIT_OP, self.default_local_init_op),
            "summary_op": (GraphKeys.SUMMARY_OP, merge_all),
            "saver": (GraphKeys.SAVERS, lambda: Saver(allow_empty=True)),
        }
        for name, (key, make) in parts.items():
            if getattr(self, name) is None:
                setattr(self, name, self.get_or_default(name, key, make))
        if isinstance(self.saver, bytes):  # As import_meta_graph leaves it.
            self.saver = Saver(saver_def=protos.parse(protos.SaverDef, self.saver, "the graph's saver"))
        self.saver.build()
        get_default_graph().finalize()
        return self


class SessionCreator:
    def create_session(self) -> Session:
        raise NotImplementedError(f"{type(self).__name__} must define create_session")


class ChiefSessionCreator(SessionCreator):
    """It restores the checkpoint, or the folder's newest. Without one, it initializes."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: str | None = None,
        checkpoint_filename_with_path: str | None = None,
    ) -> None:
        if checkpoint_dir and checkpoint_filename_with_path:
            raise invalid("only one of checkpoint_dir and checkpoint_filename_with_path can be given")
        self._scaffold, self._master, self._config = scaffold or Scaffold(), master, config
        self._folder, self._checkpoint = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Session:
        scaffold, session = self._scaffold.finalize(), Session(self._master, config=self._config)
        if self._checkpoint:
            scaffold.saver.restore(session, self._checkpoint)
        elif state := self._folder and get_checkpoint_state(self._folder):
            scaffold.saver.restore(session, state.model_checkpoint_path)
            scaffold.saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
        else:
            session.run(scaffold.init_op, scaffold.init_feed_dict)
            if scaffold.init_fn:
                scaffold.init_fn(scaffold, session)
        _require_ready(session, scaffold.ready_for_local_init_op)
        session.run(scaffold.local_init_op, scaffold.local_init_feed_dict)
        _require_ready(session, scaffold.ready_op)
        return session


def _require_ready(session: Session, report: Any) -> None:
    if report is not None and len(names := session.run(report)):
        cause = f"these variables are still not initialized: {listing(name.decode() for name in names)}"
        raise FailedPreconditionError(cause).also(RuntimeError)


class MonitoredSession:
    """As a `with` block, it ends quietly when the input runs out."""

    def __init__(
        self,
        session_creator: SessionCreator | None = None,
        hooks: Sequence[basic.SessionRunHook] | None = None,
        stop_grace_period_secs: float = 120,
    ) -> None:
        self._hooks, self._grace = list(hooks or ()), stop_grace_period_secs
        self._coordinator, self._is_closed = Coordinator(), False
        self._was_finalized = get_default_graph().finalized
        for hook in self._hooks:
            hook.begin()
        self._session = (session_creator or ChiefSessionCreator()).create_session()
        self.graph = self._session.graph
        start_queue_runners(self._session)
        for hook in self._hooks:
            hook.after_create_session(self._session, self._coordinator)

    def should_stop(self) -> bool:
        self._coordinator.raise_requested_exception()
        return self._is_closed or self._coordinator.should_stop()

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        if self.should_stop():
            raise FailedPreconditionError("the session has stopped", fix="check should_stop()").also(
                RuntimeError
            )
        context = basic.SessionRunContext(basic.SessionRunArgs(fetches, feed_dict), self._session)
        wanted, feeds = {-1: fetches}, dict(feed_dict or {})
        for k, hook in enumerate(self._hooks):
            if (request := hook.before_run(context)) is None:
                continue
            if request.fetches is not None:
                wanted[k] = request.fetches
            if not feeds.keys().isdisjoint(request.feed_dict or ()):
                raise invalid(f"{type(hook).__name__} feeds a tensor that is fed already", also=RuntimeError)
            feeds |= request.feed_dict or {}
            options = options or request.options
        if options is not None and run_metadata is None:
            run_metadata = protos.message_class("RunMetadata")()
        results = self._session.run(wanted, feeds, options, run_metadata)
        for k, hook in enumerate(self._hooks):
            hook.after_run(context, basic.SessionRunValues(results.get(k), options, run_metadata))
        if context.stop_requested:
            self._coordinator.request_stop()
        return results[-1]

    def close(self) -> None:
        self._close(has_failed=False)

    def _close(self, has_failed: bool) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            for hook in () if has_failed else self._hooks:
                hook.end(self._session)
            self._coordinator.request_stop()
            self._coordinator.join(None, self._grace, ignore_live_threads=True)
        finally:
            self._coordinator.request_stop()
            self._session.close()
            self.graph.finalized = self._was_finalized

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        has_run_out = isinstance(error, OutOfRangeError | StopIteration)
        self._close(has_failed=error is not None and not has_run_out)
        return has_run_out


class SingularMonitoredSession(MonitoredSession):
    def __init__(
        self,
        hooks: Sequence[basic.SessionRunHook] | None = None,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: str | None = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: str | None = None,
    ) -> None:
        creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir, checkpoint_filename_with_path)
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Session:
        return self._session


def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: str | None = None,
    scaffold: Scaffold | None = None,
    hooks: Sequence[basic.SessionRunHook] | None = None,
    chief_only_hooks: Sequence[basic.SessionRunHook] | None = None,
    save_checkpoint_secs: float | None = _USUAL,
    save_summaries_steps: int | None = _USUAL,
    save_summaries_secs: float | None = _USUAL,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: int | None = _USUAL,
    summary_dir: str | None = None,
    save_graph_def: bool = True,
) -> MonitoredSession:
    """With a `checkpoint_dir`, it resumes from there, and saves every ten minutes unless told otherwise."""
    if not is_chief:
        raise UnimplementedError("a monitored session runs in this process alone", fix="leave is_chief out")
    scaffold, own = scaffold or Scaffold(), list(chief_only_hooks or ())
    if folder := summary_dir or checkpoint_dir:
        if log_step_count_steps:
            own.append(basic.StepCounterHook(log_step_count_steps, output_dir=folder))
        steps, seconds = _interval(save_summaries_steps, save_summaries_secs, 100)
        if steps or seconds:
            own.append(basic.SummarySaverHook(steps, seconds, folder, scaffold=scaffold))
    seconds, steps = _interval(save_checkpoint_secs, save_checkpoint_steps, 600)
    if checkpoint_dir and (seconds or steps):
        own.append(
            basic.CheckpointSaverHook(
                checkpoint_dir, seconds, steps, scaffold=scaffold, save_graph_def=save_graph_def
            )
        )
    creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(creator, [*own, *(hooks or ())], stop_grace_period_secs)


def _interval(first: Any, second: Any, default: int) -> tuple[Any, Any]:
    """In either of two units. If neither is mentioned, the first has the default."""
    if first is _USUAL and second is _USUAL:
        return default, None
    return None if first is _USUAL else first, None if second is _USUAL else second
