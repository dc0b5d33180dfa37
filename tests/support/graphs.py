"""Build small graphs from Python functions, and run them interpreted and compiled."""

import ctypes
import math
import mmap
from contextlib import ExitStack
from unittest import mock

import numpy as np

from tailrace.compiler.cpu.runtime import heap, loader, packed_weights
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.tensor import Tensor
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Function
from tailrace.runtime.jit.profile import profile
from tailrace.runtime.jit.regions import Region
from tailrace.runtime.jit.tiering import POLICIES
from tailrace.runtime.sessions.session import Session


def trace(body, *types):
    """`body` applied to placeholders of these dtypes, as a function and the graph that holds it."""
    graph = Graph()
    with graph.as_default():
        params = [raw.Placeholder(dtype=dtype) for dtype in types]
        results = body(*params)
    results = [x.output for x in ([results] if isinstance(results, Tensor) else results)]
    checks = [node for node in graph if node.op_name == "Assert" or node.op_name.startswith("Assign")]
    return Function(body.__name__, [x.output for x in params], results, checks), graph


def while_loop(cond, body, state):
    types = [x.dtype for x in state]
    return raw.While(state, cond=trace(cond, *types)[0], body=trace(body, *types)[0])


def if_else(condition, then, otherwise, arguments):
    branches = [trace(branch, *(x.dtype for x in arguments))[0] for branch in (then, otherwise)]
    types = [x.dtype for x in branches[0].results]
    return raw.If(condition, arguments, then_branch=branches[0], else_branch=branches[1], Tout=types)


def const(value, dtype=None):
    value = np.asarray(value, dtype)
    return raw.Const(value=value, dtype=dtypes.from_numpy(value.dtype))


def session_of(graph, mode=None):
    """As a loaded model has, under the tiering policy of this name."""
    session = Session(graph, is_loaded=True)
    session.context.policy = POLICIES[mode] if mode else session.context.policy
    return session


class Runner:
    """A traced Python function that takes and gives arrays."""

    def __init__(self, body, examples, mode):
        self.function, graph = trace(body, *(dtypes.from_numpy(x.dtype) for x in examples))
        self.session = session_of(graph, mode)
        names = ([x.name for x in part] for part in (self.function.params, self.function.results))
        self.executable = self.session.prepare(*names, [node.name for node in self.function.targets])

    def __call__(self, *inputs):
        return self.executable.call(inputs)

    def profile(self, *inputs):
        return profile(self.executable, lambda: self(*inputs), 1)


def fenced(shape, dtype):
    """An array that ends at a page that cannot be touched, filled with bytes that are NaN as floats."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    memory[:] = 255
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0) == 0
    return memory[end - size : end].view(dtype).reshape(shape)


def fenced_copy(x):
    copy = fenced(x.shape, x.dtype)
    copy[...] = x
    return copy


def fenced_memory():
    """Meanwhile, programs get fenced outputs, packed weights and working memory."""
    stack, bytes_of = ExitStack(), lambda size: fenced([size], np.uint8)
    own = {"allocate": bytes_of, "_MOST_OWN_BYTES": math.inf}
    stack.enter_context(mock.patch.multiple(loader, empty=fenced, recycled=fenced, **own))
    stack.enter_context(mock.patch.object(heap, "allocate", bytes_of))
    stack.enter_context(mock.patch.object(packed_weights, "allocate_lasting", bytes_of))
    return stack


def run_natively(body, *inputs):
    """The results of one native program, with no help from the interpreter and no stray memory access."""
    guarded = [*map(fenced_copy, inputs)]
    runner = Runner(body, inputs, "always")
    with (
        fenced_memory(),
        mock.patch.object(Region, "_interpret", side_effect=AssertionError("the interpreter was asked")),
    ):
        results = runner(*guarded)
        found = runner.profile(*guarded)
    assert not found.interpreted and len(found.programs) <= 1
    return results, found


def assert_compiles(body, *inputs, tolerance=2e-5):
    """Compiled and interpreted results agree, relative to 1 or the largest if finite. Gives the profile."""
    results, found = run_natively(body, *inputs)
    for got, want in zip(results, Runner(body, inputs, "never")(*inputs), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(got, want)
    return found
