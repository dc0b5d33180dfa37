"""Ops that write summaries to an event file, through a writer that is a resource."""

import os
import time
from typing import Any

from tailrace.core import protos
from tailrace.core.attrs import ANY
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.core.opdef import Effect, Kernel, as_array
from tailrace.core.protos.events import Event, Summary
from tailrace.core.registry import op
from tailrace.core.resources import KernelContext
from tailrace.formats import events, files
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.io.summaries import tensor_summary


class Writer:
    """What a handle refers to. It has a file from CreateSummaryFileWriter until CloseSummaryWriter."""

    file: events.EventFile | None = None


def _writer_of(handle: Array) -> Writer:
    if not isinstance(writer := handle.item() if handle.size == 1 else None, Writer):
        raise InvalidArgumentError("the input is not a summary writer's handle")
    return writer


def _file_of(handle: Array) -> events.EventFile:
    if (file := _writer_of(handle).file) is None:
        raise NotFoundError("the summary writer has no file", fix="write before closing it, or make another")
    return file


def _item(x: Array, what: str) -> Any:
    operands.check_scalar(x, what, any_rank=True)
    return x.item()


def _write(handle: Array, step: Array, **content: Any) -> None:
    _file_of(handle).write(Event(wall_time=time.time(), step=_item(step, "step"), **content))


@op("-> writer: resource", shared_name="", container="")
class SummaryWriter:
    effect = Effect.READS
    shape = scalar_shape
    grad = no_gradient

    @staticmethod
    def kernel(shared_name: str, container: str, context: KernelContext, node: Any) -> Kernel:
        if not (owner := shared_name or node):
            return Writer
        handle = as_array(context.resource((Writer, container, owner), Writer))
        return lambda: handle


class _Writes:
    effect = Effect.WRITES


@op("writer: resource, logdir: string, max_queue: int32, flush_millis: int32, filename_suffix: string ->")
class CreateSummaryFileWriter(_Writes):
    @staticmethod
    def kernel(context: KernelContext) -> Kernel:
        def create(handle: Array, logdir: Array, max_queue: Array, millis: Array, suffix: Array) -> None:
            if (writer := _writer_of(handle)).file is not None:
                return
            if "/" in (name := events.new_file_name(os.fsdecode(_item(suffix, "filename_suffix")))):
                raise InvalidArgumentError("filename_suffix has a slash", fix="put the folder in logdir")
            wanted = files.as_path(_item(logdir, "logdir")) / name
            path = files.as_path(context.files.for_writing(os.fsencode(wanted)))
            seconds = _item(millis, "flush_millis") / 1000
            writer.file = events.EventFile(path, _item(max_queue, "max_queue"), seconds)

        return create


@op("writer: resource ->")
class FlushSummaryWriter(_Writes):
    @staticmethod
    def compute(handle: Array) -> None:
        _file_of(handle).flush()


@op("writer: resource ->")
class CloseSummaryWriter(_Writes):
    @staticmethod
    def compute(handle: Array) -> None:
        file, _writer_of(handle).file = _file_of(handle), None
        file.close()


@op("writer: resource, step: int64, tensor: T, tag: string, summary_metadata: string ->", T=ANY)
class WriteSummary(_Writes):
    @staticmethod
    def compute(handle: Array, step: Array, x: Array, tag: Array, metadata: Array, *, T: DType) -> None:
        _write(handle, step, summary=tensor_summary(tag, x, T, metadata))


@op("writer: resource, step: int64, tensor: string ->")
class WriteRawProtoSummary(_Writes):
    @staticmethod
    def compute(handle: Array, step: Array, summaries: Array) -> None:
        merged = Summary()
        for data in summaries.flat:
            merged.MergeFrom(protos.parse(Summary, data, "a summary"))
        _write(handle, step, summary=merged)


@op("writer: resource, step: int64, tensor: string ->")
class WriteGraphSummary(_Writes):
    @staticmethod
    def compute(handle: Array, step: Array, graph: Array) -> None:
        protos.parse(protos.GraphDef, data := _item(graph, "the graph"), "the graph")
        _write(handle, step, graph_def=data)
