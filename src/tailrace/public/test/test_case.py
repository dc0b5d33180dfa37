"""`tr.test.TestCase`: absl's test case, with assertions about tensors."""

import functools
import os
import random
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
from google.protobuf import text_format

from tailrace.api.control.device_scopes import device, executing_eagerly
from tailrace.api.random.seeds import DEFAULT_GLOBAL_SEED, set_seed
from tailrace.api.v1.default_graph import reset_default_graph
from tailrace.api.v1.session import Session
from tailrace.api.v1.session_values import value_of
from tailrace.api.values.composite import RaggedTensor
from tailrace.core import dtypes, nest
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OpError, invalid
from tailrace.core.process.extras import require
from tailrace.core.tensor import stands_for_tensor
from tailrace.graph.build.symbolic import default_session
from tailrace.public.test import comparisons
from tailrace.public.test.comparisons import array_difference, as_comparable, failures, structure_difference

absltest = require("absl.testing.absltest", "tr.test.TestCase")


class _EagerSession:
    """What `session()` gives while ops run eagerly: its fetches have their values already."""

    def __init__(self, evaluate: Callable[[Any], Any]) -> None:
        self._evaluate = evaluate

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        if feed_dict:
            raise invalid("nothing can be fed while ops run eagerly", also=RuntimeError)
        return self._evaluate(fetches)


class _CheckedThread(threading.Thread):
    """If its function fails, so does the test, when it joins the thread."""

    def __init__(self, fail: Callable[[str], None], work: Callable[[], object]) -> None:
        super().__init__()
        self._fail, self._work = fail, work
        self._error: Exception | None = None
        self.was_joined = False

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:
            self._error = error

    def join(self, timeout: float | None = None) -> None:
        super().join(timeout)
        self.was_joined = not self.is_alive()
        if self._error is not None:
            self._fail(f"Error in checkedThread: {self._error!r}")


class _CapturedWrites:
    def __init__(self, path: Path) -> None:
        self._path = path

    def contents(self) -> str:
        return self._path.read_text()


class TestCase(absltest.TestCase):  # type: ignore[name-defined, misc]
    """Each test begins with fixed seeds and a new default graph. The assertions take tensors or arrays."""

    _cached_session: tuple[Session, tuple[Any, Any]] | None = None
    _temp_dir: str | None = None

    def setUp(self) -> None:
        super().setUp()
        random.seed(DEFAULT_GLOBAL_SEED)
        np.random.seed(DEFAULT_GLOBAL_SEED)
        reset_default_graph()
        set_seed(DEFAULT_GLOBAL_SEED)

    def get_temp_dir(self) -> str:
        """A folder of this test's own."""
        if self._temp_dir is None:
            folder = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            self._temp_dir = str(folder)
        return self._temp_dir

    def evaluate(self, tensors: Any) -> Any:
        """The values of a structure of tensors. In a graph, the default or the cached session gives them."""
        if executing_eagerly():
            return nest.map_leaves(self._value, tensors, expand_composites=False)
        with nullcontext(active) if (active := default_session.get()) else self.cached_session() as session:
            return session.run(tensors)

    def _value(self, leaf: Any) -> Any:
        if isinstance(leaf, nest.Composite):
            return value_of(leaf, list(map(self._value, nest.flatten(leaf)[0])))
        if hasattr(leaf, "numpy"):
            return leaf.numpy()
        return self.evaluate(leaf()) if callable(leaf) else leaf

    @contextmanager
    def session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """A new session, which is the default inside the block, with its graph, and is closed after it."""
        if executing_eagerly() and graph is None:
            yield _EagerSession(self.evaluate)
            return
        with Session(graph=graph, config=config) as session, _placed(force_gpu):
            yield session

    @contextmanager
    def cached_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """As `session`, but the whole test shares one."""
        if executing_eagerly() and graph is None:
            yield _EagerSession(self.evaluate)
            return
        if self._cached_session is None:
            self._cached_session = Session(graph=graph, config=config), (graph, config)
            self.addCleanup(self._cached_session[0].close)
        session, made_with = self._cached_session
        if made_with != (graph, config):
            raise invalid("the cached session has another graph or config", fix="use self.session()")
        with session.graph.as_default(), session.as_default(), _placed(force_gpu):
            yield session

    def test_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Any:
        """The older name of `cached_session`, and with a graph, of `session`."""
        if self._testMethodName == "test_session":  # Runners take it for a test, because of its name.
            self.skipTest("Not a test.")
        return (self.cached_session if graph is None else self.session)(graph, config, use_gpu, force_gpu)

    def checkedThread(
        self, target: Callable[..., Any], args: Sequence[Any] | None = None, kwargs: Any = None
    ) -> _CheckedThread:
        """A thread that the test must join, and whose error is the test's."""
        thread = _CheckedThread(self.fail, functools.partial(target, *args or (), **kwargs or {}))
        self.addCleanup(lambda: self.assertTrue(thread.was_joined, "A checked thread was not joined."))
        return thread

    @contextmanager
    def captureWritesToStream(self, stream: IO[str]) -> Iterator[_CapturedWrites]:
        """What is written to the stream's descriptor inside the block is in `contents()` of the result."""
        descriptor, path = tempfile.mkstemp(dir=self.get_temp_dir())
        stream.flush()
        with ExitStack() as undo:
            undo.callback(os.close, descriptor)
            undo.callback(os.close, original := os.dup(stream.fileno()))
            undo.callback(os.dup2, original, stream.fileno())
            undo.callback(stream.flush)
            os.dup2(descriptor, stream.fileno())
            yield _CapturedWrites(Path(path))

    def _values(self, *structures: Any) -> Any:
        """The structures with arrays for tensors. One run gives them all, with the same random draws."""
        leaves, outline = nest.flatten(structures, expand_composites=False)
        wanted = [k for k, x in enumerate(leaves) if stands_for_tensor(x) or isinstance(x, RaggedTensor)]
        if not wanted:
            return structures
        tensors = [leaves[k] for k in wanted]
        for k, value in zip(wanted, tensors if executing_eagerly() else self.evaluate(tensors), strict=True):
            leaves[k] = value.to_list() if hasattr(value, "nested_row_splits") else np.asarray(value)
        return outline.fill(leaves)

    def _array(self, value: Any) -> Array:
        return as_comparable(self._values(value)[0])

    def _check(self, difference: str | None, msg: Any = None) -> None:
        if difference is not None:
            self.fail(difference if msg is None else f"{difference}\n{msg}")

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """The same shape and elements. NaN equals NaN."""
        self._check(self._inequality(a, b), msg)

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        self._check(None if self._inequality(a, b) else "The two values are equal at all elements.", msg)

    def _inequality(self, a: Any, b: Any) -> str | None:
        is_ragged = hasattr(a, "nested_row_splits") or hasattr(b, "nested_row_splits")
        compare, (a, b) = structure_difference if is_ragged else array_difference, self._values(a, b)
        try:
            return compare(a, b, comparisons.equal)
        except InvalidArgumentError as error:  # Their rows differ in length.
            if not is_ragged:
                raise
            return str(error)

    def assertAllClose(self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None) -> None:
        """Each element of a structure has `|a - b| <= atol + rtol * |b|`."""
        self._check(self._distance(a, b, rtol, atol), msg)

    def assertNotAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None
    ) -> None:
        difference = self._distance(a, b, rtol, atol)
        self._check(None if difference else "The two values are close at all elements.", msg)

    def _distance(self, a: Any, b: Any, rtol: float, atol: float) -> str | None:
        a, b = self._values(a, b)
        return structure_difference(a, b, comparisons.within(rtol, atol))

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2,
        msg: Any = None,
    ) -> None:
        """With the widest tolerances that either dtype calls for."""
        a, b = map(np.asarray, self._values(a, b))
        for dtype, relative, absolute in (
            (dtypes.float32, float_rtol, float_atol),
            (dtypes.complex64, float_rtol, float_atol),
            (dtypes.float16, half_rtol, half_atol),
            (dtypes.bfloat16, bfloat16_rtol, bfloat16_atol),
        ):
            if dtype.numpy in (a.dtype, b.dtype):
                rtol, atol = max(rtol, relative), max(atol, absolute)
        self.assertAllClose(a, b, rtol, atol, msg)

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        self._check(None if f1 == f2 or abs(float(f1 - f2)) <= err else f"{f1} != {f2} +/- {err}", msg)

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        self.assertEqual(len(farray1), len(farray2), msg)
        for first, second in zip(farray1, farray2, strict=True):
            self.assertNear(float(first), float(second), err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        """The norm of their difference is below `err`."""
        self.assertLess(np.linalg.norm(self._array(ndarray1) - self._array(ndarray2)), err, msg)

    def _check_each(self, value: Any, holds: Callable[[Array], Any], fault: str) -> None:
        array = self._array(value)
        self._check(failures(np.asarray(holds(array)), fault, value=array))

    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        bound = self._array(comparison_target)
        self._check_each(a, lambda x: x > bound, f"are not greater than {bound}")

    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        bound = self._array(comparison_target)
        self._check_each(a, lambda x: x >= bound, f"are not at least {bound}")

    def assertAllLess(self, a: Any, comparison_target: Any) -> None:
        bound = self._array(comparison_target)
        self._check_each(a, lambda x: x < bound, f"are not less than {bound}")

    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        bound = self._array(comparison_target)
        self._check_each(a, lambda x: x <= bound, f"are not at most {bound}")

    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        array = self._array(target)
        self.assertIn(array.dtype.kind, "fiu", "The values are not real numbers.")
        (self.assertAllGreater if open_lower_bound else self.assertAllGreaterEqual)(array, lower_bound)
        (self.assertAllLess if open_upper_bound else self.assertAllLessEqual)(array, upper_bound)

    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        allowed = as_comparable(list(expected_set))
        self._check_each(target, lambda x: np.isin(x, allowed), f"are not in {expected_set}")

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        self.assertEqual(dtypes.as_dtype(np.asarray(self._values(target)[0]).dtype), expected_dtype)

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        """Compares what is known of the shapes, and so runs nothing."""
        for x in (input_a, input_b):
            if not (stands_for_tensor(x) or isinstance(x, np.ndarray | np.generic)):
                raise invalid(f"expected an array or a tensor, not a {type(x).__name__}", also=TypeError)
        self.assertEqual(list(input_a.shape), list(input_b.shape), msg)

    def assertDeviceEqual(self, device1: Any, device2: Any, msg: Any = None) -> None:
        first, second = (
            (x if isinstance(x, DeviceSpec) else DeviceSpec.from_string(x or "")).to_string()
            for x in (device1, device2)
        )
        self.assertEqual(first, second, msg)

    def assertDictEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """Its values may be arrays or tensors."""
        self.assertIsInstance(a, Mapping, msg)
        self.assertIsInstance(b, Mapping, msg)
        self.assertCountEqual(a, b, msg)
        for key in a:
            is_array = any(hasattr(x[key], "shape") for x in (a, b))
            (self.assertAllEqual if is_array else self.assertEqual)(a[key], b[key], msg or f"at {key!r}")

    def assertProtoEquals(
        self,
        expected_message_maybe_ascii: Any,
        validate_message: Any,
        msg: Any = None,
        relative_tolerance: float | None = None,
    ) -> None:
        """The expected message may be in the text format."""
        if isinstance(expected := expected_message_maybe_ascii, str | bytes):
            expected = text_format.Merge(expected, type(validate_message)())
        self.assertIsInstance(expected, type(validate_message), msg)
        found = comparisons.message_differences(expected, validate_message, relative_tolerance or 0)
        self._check("\n".join(found) or None, msg)

    @contextmanager
    def assertRaisesWithPredicateMatch(
        self, exception_type: Any, expected_err_re_or_predicate: Any
    ) -> Iterator[None]:
        with self.assertRaises(exception_type) as caught:
            yield
        wanted, error = expected_err_re_or_predicate, caught.exception
        if not (wanted(error) if callable(wanted) else re.search(wanted, str(error))):
            self.fail(f"The error does not match {wanted!r}: {error!r}")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> AbstractContextManager[None]:
        return self.assertRaisesWithPredicateMatch(OpError, expected_err_re_or_predicate)

    def assertRaisesIncompatibleShapesError(
        self, exception_type: Any = InvalidArgumentError
    ) -> AbstractContextManager[None]:
        return self.assertRaisesWithPredicateMatch(
            exception_type, "broadcast|must be equal|Incompatible shapes"
        )

    assertRaisesRegexp = absltest.TestCase.assertRaisesRegex
    assertItemsEqual = absltest.TestCase.assertCountEqual


def _placed(force_gpu: bool) -> AbstractContextManager[None]:
    return device("/device:GPU:0") if force_gpu else nullcontext()


def disable_with_predicate(
    pred: Callable[[], bool], skip_message: str
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a test that is skipped if `pred()` is true when its turn comes."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def unless_disabled(self: TestCase, /, *args: Any, **kwargs: Any) -> Any:
            return self.skipTest(skip_message) if pred() else test(self, *args, **kwargs)

        return unless_disabled

    return decorate


def main(argv: Sequence[str] | None = None) -> None:
    """Run the tests of the main module, and exit."""
    absltest.main(argv=list(sys.argv if argv is None else argv))
