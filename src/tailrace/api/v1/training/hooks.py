"""Hooks, which a monitored session calls around each run."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailrace.api.io.graphs import write_graph
from tailrace.api.summary.v1 import FileWriterCache
from tailrace.api.v1.default_graph import get_default_graph
from tailrace.api.v1.graph_collections import get_collection
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.training.global_step import get_global_step, global_step
from tailrace.api.values.inspection import get_logger
from tailrace.core.errors import FailedPreconditionError, invalid
from tailrace.core.protos.events import Summary


class SessionRunArgs(NamedTuple):
    fetches: Any
    feed_dict: Any = None
    options: Any = None


class SessionRunValues(NamedTuple):
    results: Any
    options: Any
    run_metadata: Any


class SessionRunContext:
    def __init__(self, original_args: SessionRunArgs, session: Any) -> None:
        self.original_args, self.session, self.stop_requested = original_args, session, False

    def request_stop(self) -> None:
        self.stop_requested = True


class SessionRunHook:
    """Override any of these. Only `begin` may add to the graph."""

    def begin(self) -> None:
        pass

    def after_create_session(self, session: Any, coord: Any) -> None:
        pass

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """What to fetch and feed besides. The results go to `after_run`."""

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        pass

    def end(self, session: Any) -> None:
        pass


def _require_one(**choices: Any) -> None:
    if sum(value is not None for value in choices.values()) != 1:
        raise invalid(f"exactly one of {' and '.join(choices)} must be given")


class SecondOrStepTimer:
    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        _require_one(every_secs=every_secs, every_steps=every_steps)
        self._seconds, self._steps = every_secs, every_steps
        self.reset()

    def reset(self) -> None:
        self._last: tuple[float, int] | None = None

    def should_trigger_for_step(self, step: int) -> bool:
        if self._last is None:
            return True
        at, last = self._last
        is_due = (
            time.time() >= at + (self._seconds or 0) if self._steps is None else step >= last + self._steps
        )
        return step != last and is_due

    def update_last_triggered_step(self, step: int) -> tuple[float, int] | tuple[None, None]:
        """Gives the seconds and the steps since the last time."""
        before, self._last = self._last, (time.time(), step)
        return (None, None) if before is None else (self._last[0] - before[0], step - before[1])

    def last_triggered_step(self) -> int | None:
        return None if self._last is None else self._last[1]


class _StepHook(SessionRunHook):
    """One that looks at the global step after each run."""

    def begin(self) -> None:
        if (step := get_global_step()) is None:
            cause = f"{type(self).__name__} needs a global step"
            raise FailedPreconditionError(cause, fix="call get_or_create_global_step").also(RuntimeError)
        self._step_variable = step

    def _step(self, session: Any) -> int:
        return global_step(session, self._step_variable)


class StopAtStepHook(_StepHook):
    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        _require_one(num_steps=num_steps, last_step=last_step)
        self._num_steps, self._last_step = num_steps, last_step

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._num_steps is not None:
            self._last_step = self._step(session) + self._num_steps

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._step(run_context.session) >= (self._last_step or 0):
            run_context.request_stop()


class CheckpointSaverListener:
    def begin(self) -> None:
        pass

    def before_save(self, session: Any, global_step_value: int) -> None:
        pass

    def after_save(self, session: Any, global_step_value: int) -> Any:
        """True stops the training."""

    def end(self, session: Any, global_step_value: int) -> None:
        pass


class CheckpointSaverHook(_StepHook):
    """Saves at the start, at intervals and at the end."""

    def __init__(
        self,
        checkpoint_dir: str,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Any = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Any = None,
        listeners: Sequence[CheckpointSaverListener] | None = None,
        save_graph_def: bool = True,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise invalid("only one of saver and scaffold can be given")
        self._folder, self._path = checkpoint_dir, os.path.join(checkpoint_dir, checkpoint_basename)
        self._saver, self._scaffold, self._listeners = saver, scaffold, listeners or ()
        self._timer, self._saves_graph = SecondOrStepTimer(save_secs, save_steps), save_graph_def

    def begin(self) -> None:
        super().begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._saves_graph:
            write_graph(session.graph.as_graph_def(add_shapes=True), self._folder, "graph.pbtxt")
        self._save(session, self._step(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        if (step := self._step(session)) != self._timer.last_triggered_step():
            self._save(session, step)
        for listener in self._listeners:
            listener.end(session, step)

    def _save(self, session: Any, step: int) -> bool:
        """Whether a listener asks to stop."""
        self._timer.update_last_triggered_step(step)
        for listener in self._listeners:
            listener.before_save(session, step)
        saver = self._saver or (
            self._scaffold.saver if self._scaffold else get_collection(GraphKeys.SAVERS)[0]
        )
        saver.save(session, self._path, step, write_meta_graph=self._saves_graph)
        answers = [listener.after_save(session, step) for listener in self._listeners]
        return any(answers)


class SummarySaverHook(_StepHook):
    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: str | None = None,
        summary_writer: Any = None,
        scaffold: Any = None,
        summary_op: Any = None,
    ) -> None:
        _require_one(scaffold=scaffold, summary_op=summary_op)
        self._writer: Any = summary_writer or (output_dir and FileWriterCache.get(output_dir))
        self._scaffold, self._summary_op = scaffold, summary_op
        self._timer, self._next_step = SecondOrStepTimer(save_secs, save_steps), 0

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._timer.reset()
        self._next_step = self._step(session)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        summaries = self._scaffold.summary_op if self._scaffold else self._summary_op
        if summaries is None or not self._writer or not self._timer.should_trigger_for_step(self._next_step):
            return None
        return SessionRunArgs(summaries if isinstance(summaries, list) else [summaries])

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if run_values.results is not None:
            self._timer.update_last_triggered_step(step)
            for summary in run_values.results:
                self._writer.add_summary(summary, step)
        self._next_step = step + 1

    def end(self, session: Any = None) -> None:
        if self._writer:
            self._writer.flush()


class StepCounterHook(_StepHook):
    """Reports the steps per second."""

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: str | None = None,
        summary_writer: Any = None,
    ) -> None:
        self._timer = SecondOrStepTimer(every_n_secs, every_n_steps)
        self._writer = summary_writer or (output_dir and FileWriterCache.get(output_dir))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if not self._timer.should_trigger_for_step(step := self._step(run_context.session)):
            return
        seconds, steps = self._timer.update_last_triggered_step(step)
        if seconds and steps:
            get_logger().info("%s: %g", tag := f"{self._step_variable.op.name}/sec", steps / seconds)
            if self._writer:
                self._writer.add_summary(Summary(value=[{"tag": tag, "simple_value": steps / seconds}]), step)


class LoggingTensorHook(SessionRunHook):
    def __init__(
        self,
        tensors: Any,
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[dict[Any, Any]], str] | None = None,
    ) -> None:
        """`tensors` is a list of tensors or their names, or a dict of those by label."""
        is_only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if is_only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        self._given = dict(tensors) if isinstance(tensors, Mapping) else {x: x for x in tensors}
        self._at_end, self._formatter = at_end, formatter

    def begin(self) -> None:
        self._runs, self._tensors = 0, [_element(x) for x in self._given.values()]
        if self._timer:
            self._timer.reset()

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        is_due = self._timer and self._timer.should_trigger_for_step(self._runs)
        return SessionRunArgs(self._tensors) if is_due else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._timer and run_values.results is not None:
            self._timer.update_last_triggered_step(self._runs)
            self._log(run_values.results)
        self._runs += 1

    def end(self, session: Any) -> None:
        if self._at_end:
            self._log(session.run(self._tensors))

    def _log(self, results: Sequence[Any]) -> None:
        values = dict(zip(self._given, results, strict=True))
        with np.printoptions(suppress=True):
            plain = ", ".join(f"{label} = {value!s}" for label, value in values.items())
            get_logger().info("%s", self._formatter(values) if self._formatter else plain)


def _element(tensor: Any) -> Any:
    """A node's name stands for its output."""
    is_node = isinstance(tensor, str) and ":" not in tensor
    return get_default_graph().as_graph_element(f"{tensor}:0" if is_node else tensor)


class NanLossDuringTrainingError(RuntimeError):
    pass


class NanTensorHook(SessionRunHook):
    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        """Without `fail_on_nan_loss`, it only stops the training."""
        self._loss, self._fails = loss_tensor, fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results).any():
            if self._fails:
                raise NanLossDuringTrainingError("the loss has become NaN")
            get_logger().warning("The loss has become NaN, so the training stops.")
            run_context.request_stop()


class FeedFnHook(SessionRunHook):
    def __init__(self, feed_fn: Callable[[], Any]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())


class FinalOpsHook(SessionRunHook):
    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self._fetches, self._feeds, self.final_ops_values = final_ops, final_ops_feed_dict, None

    def end(self, session: Any) -> None:
        if self._fetches is not None:
            self.final_ops_values = session.run(self._fetches, self._feeds)
