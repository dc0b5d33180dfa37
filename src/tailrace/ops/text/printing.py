"""Showing tensors as text, and writing text to a stream."""

import itertools
import re
import sys
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import ANY
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError
from tailrace.core.opdef import Effect, Kernel
from tailrace.core.paths.urls import is_remote
from tailrace.core.registry import op
from tailrace.core.resources import KernelContext
from tailrace.ops.common.gradients import (
    passed_on,
)
from tailrace.ops.common.shape_functions import same_shape, scalar_shape
from tailrace.ops.text.string_arrays import attr_bytes, scalar_text

_NEEDS_ESCAPE = re.compile(rb"""[\x00-\x1f\x7f"'\\]""")
_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}
_FILE_SCHEME = "file://"
_STDERR_NAMES = ("stderr", "log(info)", "log(warning)", "log(error)")


def _escape(text: bytes) -> bytes:
    return _NEEDS_ESCAPE.sub(lambda match: _ESCAPES.get(match[0]) or rb"\%03o" % match[0][0], text)


def _element(value: Any, dtype: DType) -> bytes:
    if dtype is dtypes.string:
        return b'"%s"' % _escape(value)
    if not dtype.is_floating:
        return b"%d" % value if dtype.size and not dtype.is_complex else b"?"
    # The shorter form is used if it reads back as the same number.
    kind, short, full = (float, 15, 17) if dtype is dtypes.float64 else (np.float32, 6, 9)
    text = b"%.*g" % (short, number := float(value))
    return text if float(kind(float(text))) == number else b"%.*g" % (full, number)


def _nested(x: Array, dtype: DType, edge: int, depth: int = 1) -> bytes:
    """Like NumPy's layout, with `edge` entries at each end of every axis."""
    gap = b" " if x.ndim == 1 else b"\n" * (x.ndim - 1) + b" " * depth

    def show(part: Array) -> list[bytes]:
        return [_element(y, dtype) if x.ndim == 1 else _nested(y, dtype, edge, depth + 1) for y in part]

    if len(x) <= 2 * edge:
        return b"[%s]" % gap.join(show(x))
    return b"[%s]" % gap.join([gap.join(show(x[:edge])), b"...", *show(x[len(x) - edge :])])


def _leading(x: Array, dtype: DType, most: int) -> bytes:
    """The first elements in a row, as the older Print shows them."""
    shown = [_element(value, dtype) for value in x.flat[: most if most >= 0 else None]]
    if dtype is dtypes.string:
        shown = [text[1:-1] for text in shown]
    return b" ".join(shown) + b"..." * (len(shown) < x.size)


def _summarize(x: Array, dtype: DType, edge: int) -> bytes:
    if not x.ndim:
        return _element(x[()], dtype) if edge else b"..."
    return _nested(x, dtype, x.size if edge < 0 else min(edge, x.size))


@op("inputs: T -> output: string", T=ANY.list(minimum=0), template="%s", placeholder="%s", summarize=3)
class StringFormat:
    shape = scalar_shape

    @staticmethod
    def kernel(T: tuple[DType, ...], template: str, placeholder: str, summarize: int) -> Kernel:
        first, *rest = map(attr_bytes, template.split(placeholder) if placeholder else template or [""])
        if len(rest) != len(T):
            raise InvalidArgumentError(f"the template has {len(rest)} placeholders for {len(T)} inputs")
        return lambda inputs: (
            first
            + b"".join(
                _summarize(x, dtype, summarize) + after
                for x, dtype, after in zip(inputs, T, rest, strict=True)
            )
        )


def _write(stream: Any, text: bytes) -> None:
    stream.write(text.decode(errors="backslashreplace"))
    stream.flush()


@op("input: T, data: U -> output: T", T=ANY, U=ANY.list(minimum=0), message="", first_n=-1, summarize=3)
class Print:
    effect = Effect.WRITES
    shape = same_shape
    grad = passed_on

    @staticmethod
    def kernel(
        U: tuple[DType, ...], message: str, first_n: int, summarize: int, context: KernelContext, node: Any
    ) -> Kernel:
        calls = context.resource((Print, node), itertools.count) if node else itertools.count()

        def show(x: Array, data: list[Array]) -> Array:
            if first_n < 0 or next(calls) < first_n:
                shown = [b"[%s]" % _leading(y, dtype, summarize) for y, dtype in zip(data, U, strict=True)]
                _write(sys.stderr, b"".join([attr_bytes(message), *shown, b"\n"]))
            return x

        return show


@op("input: string ->", output_stream="stderr", end="\n")
class PrintV2:
    effect = Effect.WRITES

    @staticmethod
    def kernel(output_stream: str, end: str, context: KernelContext) -> Kernel:
        to_file = output_stream.startswith(_FILE_SCHEME)
        if not to_file and output_stream not in ("stdout", *_STDERR_NAMES):
            raise InvalidArgumentError(
                f"there is no output stream {output_stream!r}",
                fix=f"use stdout, {', '.join(_STDERR_NAMES)} or {_FILE_SCHEME}PATH",
            )

        def show(x: Array) -> None:
            text = scalar_text(x, "the input") + attr_bytes(end)
            if not to_file:
                _write(sys.stdout if output_stream == "stdout" else sys.stderr, text)
                return
            path = context.files.for_writing(attr_bytes(output_stream.removeprefix(_FILE_SCHEME)))
            if is_remote(path):
                raise InvalidArgumentError(f"cannot print to {path}", fix="name a local file")
            try:
                with open(path, "ab") as file:
                    file.write(text)
            except OSError as error:
                raise FailedPreconditionError(f"cannot append to {path}: {error.strerror}") from None

        return show
