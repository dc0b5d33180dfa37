"""A function applied along the first axis of a tensor, or of all the tensors of a structure.

Turns run one after another, so `parallel_iterations` and `swap_memory` change nothing.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from tailrace.api.autograph.conversion import converted
from tailrace.api.control.flow import while_loop
from tailrace.api.control.tensor_array import TensorArray
from tailrace.api.values.composite import RaggedTensor, RaggedTensorSpec, spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec
from tailrace.api.wrapping import as_tensor, as_value_error, length_of
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.scope import current
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import trace
from tailrace.ops.common.gradients import element_shape, shape_of

Function = Callable[..., Any]


class _Rows:
    """The slices along the first axis, each in the structure of the whole."""

    def __init__(self, elems: Any, place: str) -> None:
        leaves, self.structure = nest.flatten(elems, expand_composites=False)
        self.tensors: list[Any] = [x if isinstance(x, RaggedTensor) else as_tensor(x) for x in leaves]
        if not self.tensors or any(x.shape.rank == 0 for x in self.tensors):
            cause = "elems must be tensors of rank 1 or more"
            raise invalid(cause, "a list counts as a structure; use constant(list) for one tensor").at(place)
        with as_value_error(place):
            known = reduce(shapes.merge_dim, (x.shape.length(0) for x in self.tensors))
        lengths = [
            length_of(x.row_splits, 0) - 1 if isinstance(x, RaggedTensor) else length_of(x, 0)
            for x in self.tensors
        ]
        self.count = lengths[0] if known is None else known
        if len(lengths) > 1 and any(isinstance(n, Tensor) for n in lengths):
            raw.Assert(raw.All(raw.Equal(lengths, self.count), 0), ["the elems differ in length:", lengths])
        self._readers = [
            x.__getitem__ if isinstance(x, RaggedTensor) else TensorArray(x.dtype, 0).unstack(x).read
            for x in self.tensors
        ]

    def __getitem__(self, index: Any) -> Any:
        return self.structure.fill(read(index) for read in self._readers)


class _Results:
    """Collects a structure of tensors from each turn."""

    def __init__(self, specs: Any, count: Any, infer_shape: bool) -> None:
        leaves, self._structure = nest.flatten(specs)
        leaves = [x if isinstance(x, TensorSpec) else TensorSpec(None, x) for x in leaves]
        self.empty = [
            TensorArray(x.dtype, count, infer_shape=infer_shape, element_shape=x.shape) for x in leaves
        ]
        self._count, self._infer_shape = count, infer_shape
        self._row_shapes = [x.shape for x in leaves]

    def write(self, arrays: list[TensorArray], index: Any, value: Any) -> list[TensorArray]:
        leaves, structure = nest.flatten(value)
        nest.check_same(self._structure, structure, "the expected result and what the function gives")
        arrays = [array.write(index, x) for array, x in zip(arrays, leaves, strict=True)]
        if self._infer_shape:
            self._row_shapes = [array.element_shape for array in arrays]
        return arrays

    def stacked(self, arrays: list[TensorArray], back_prop: bool) -> Any:
        tensors = [array.stack_as(row.lengths) for array, row in zip(arrays, self._row_shapes, strict=True)]
        for x in tensors if isinstance(self._count, int) else ():
            x.set_shape(shapes.concatenate((self._count,), shapes.subshape(x.dims, 1)))
        return self._structure.fill(x if back_prop else raw.StopGradient(x) for x in tensors)


def _repeat(
    step: Callable[[Any, Any], Any], state: Any, rows: _Rows, skipped: int, reverse: bool, name: str | None
) -> Any:
    """`state = step(index, state)` for each row, but for those skipped at the start."""

    def turn(k: Any, state: Any) -> tuple[Any, Any]:
        return k + 1, step(rows.count - 1 - k if reverse else k, state)

    return while_loop(lambda k, _: k < rows.count, turn, (skipped, state), name=name)[1]


def map_fn(
    fn: Function,
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """What `fn` gives for each row, stacked. Unless that is like a row, give its dtypes or specs."""
    fn, signature = converted(fn), dtype if fn_output_signature is None else fn_output_signature
    if any(map(_needs_encoding, nest.flatten((elems, signature), expand_composites=False)[0])):
        return _map_encoded(fn, elems, signature, back_prop, name)
    rows = _Rows(elems, "map_fn")
    if signature is None:
        signature = rows.structure.fill(
            RaggedTensorSpec(None, x.dtype, x.ragged_rank - 1) if isinstance(x, RaggedTensor) else x.dtype
            for x in rows.tensors
        )
    if any(isinstance(spec, RaggedTensorSpec) for spec in nest.flatten(signature)[0]):
        return _map_to_ragged(fn, rows, signature, back_prop, name)
    results = _Results(signature, rows.count, infer_shape)
    arrays = _repeat(
        lambda k, arrays: results.write(arrays, k, fn(rows[k])), results.empty, rows, 0, False, name
    )
    return results.stacked(arrays, back_prop)


def _needs_encoding(leaf: Any) -> bool:
    spec = spec_of(leaf)
    return isinstance(spec, TypeSpec) and not isinstance(spec, TensorSpec | RaggedTensorSpec)


def _map_encoded(fn: Function, elems: Any, signature: Any, back_prop: bool, name: str | None) -> Any:
    """Sparse tensors and extension types are divided and stacked as a dataset's elements are."""
    from tailrace.api.data.elements import Layout, batched_spec, element_spec_of, normalized, unbatched_spec

    leaves, structure = nest.flatten(elems, expand_composites=False)
    whole = Layout(element_spec_of(values := normalized(tuple(leaves))))
    given = Layout(unbatched_spec(whole.spec))
    specs, wanted = (given.spec, structure) if signature is None else nest.flatten(signature, False)
    made = Layout(tuple(x if isinstance(x, TypeSpec) else TensorSpec(None, x) for x in specs))

    def step(row: list[Tensor]) -> list[Tensor]:
        results, found = nest.flatten(fn(structure.fill(given.pack(row))), expand_composites=False)
        nest.check_same(wanted, found, "the expected result and what the function gives")
        return made.flatten(tuple(results))

    stacked = map_fn(step, whole.flatten(values, by_rows=True), made.types, back_prop=back_prop, name=name)
    return wanted.fill(Layout(batched_spec(made.spec, stacked[0].shape.length(0))).pack(stacked))


def _map_to_ragged(fn: Function, rows: _Rows, signature: Any, back_prop: bool, name: str | None) -> Any:
    """Each result is collected as its values and the lengths at each level, which are then joined."""
    from tailrace.api.ragged.partitions import as_ragged_or_tensor, count_rows, wide, with_levels

    specs, structure = nest.flatten(signature)
    levels = [spec.ragged_rank + 1 if isinstance(spec, RaggedTensorSpec) else 0 for spec in specs]
    empty = [
        [
            TensorArray(dtype, rows.count, infer_shape=False)
            for dtype in (getattr(spec, "dtype", spec), *[dtypes.int64] * n)
        ]
        for spec, n in zip(specs, levels, strict=True)
    ]

    def parts(value: Any, count: int) -> list[Tensor]:
        x = with_levels(as_ragged_or_tensor(value), count - 1)
        if isinstance(x, RaggedTensor):
            if x.ragged_rank >= count:
                raise invalid(f"a result has ragged_rank={x.ragged_rank}, more than fn_output_signature says")
            return [x.flat_values, count_rows(x)[None], *map(wide, x.nested_row_lengths())]
        return [x, count_rows(x)[None]] if count else [x[None]]

    inner: dict[int, shapes.Shape] = {}

    def step(k: Any, arrays: Any) -> Any:
        leaves, found = nest.flatten(fn(rows[k]), expand_composites=False)
        nest.check_same(structure, found, "the expected result and what the function gives")
        results = list(map(parts, leaves, levels))
        inner.update((n, shapes.subshape(group[0].dims, 1)) for n, group in enumerate(results))
        return [
            [a.write(k, x) for a, x in zip(*pair, strict=True)] for pair in zip(arrays, results, strict=True)
        ]

    def joined(n: int, arrays: list[TensorArray]) -> Any:
        row_shapes = [inner.get(n, ()), *[()] * levels[n]]
        values, *lengths = map(_concatenated, arrays, row_shapes)
        values = values if back_prop else raw.StopGradient(values)
        return RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)

    return structure.fill(joined(*pair) for pair in enumerate(_repeat(step, empty, rows, 0, False, name)))


def _concatenated(array: TensorArray, row_shape: shapes.Shape) -> Tensor:
    shape = shapes.concatenate((None,), row_shape)
    values = raw.TensorListConcatV2(array.flow, element_shape(shape), [], element_dtype=array.dtype)[0]
    values.set_shape(shape)
    return values


def vectorized_map(fn: Function, elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    """Like `map_fn`, and a loop too, but it needs no signature, and repeats a tensor that has one row."""
    leaves, structure = nest.flatten(elems)
    tensors = list(map(as_tensor, leaves))
    if len(tensors) > 1 and all(x.dims != () for x in tensors):
        count = reduce(raw.BroadcastArgs, (shape_of(x)[:1] for x in tensors))
        tensors = [raw.BroadcastTo(x, raw.ConcatV2([count, shape_of(x)[1:]], 0)) for x in tensors]
    rows, fn = _Rows(structure.fill(tensors), "vectorized_map"), converted(fn)
    if current().graph is None and rows.count:
        results, outlines = zip(*(nest.flatten(fn(rows[k])) for k in range(rows.count)), strict=True)
        return outlines[0].fill(map(raw.Pack, zip(*results, strict=True)))
    statics = [Static(x.dtype, shapes.subshape(x.dims, 1)) for x in tensors]
    probe = trace("row", lambda *row: fn(structure.fill(row)), statics)
    signature = probe.pack([TensorSpec(x.static.shape, x.dtype) for x in probe.function.results])
    return map_fn(fn, structure.fill(tensors), fn_output_signature=signature)


def _start(rows: _Rows, initializer: Any, reverse: bool) -> tuple[Any, int]:
    """The first accumulator, and how many rows it has used."""
    if initializer is None:
        return rows[rows.count - 1 if reverse else 0], 1
    return initializer, 0


def scan(
    fn: Function,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Each value of `accumulator = fn(accumulator, row)`, stacked. By default it starts as the first row."""
    rows = _Rows(elems, "scan")
    first, skipped = _start(rows, initializer, reverse)
    first = nest.map_leaves(as_tensor, first)
    results = _Results(nest.map_leaves(TensorSpec.from_tensor, first), rows.count, infer_shape)
    arrays = (
        results.write(results.empty, rows.count - 1 if reverse else 0, first) if skipped else results.empty
    )

    def step(k: Any, state: Any) -> Any:
        accumulator = fn(state[0], rows[k])
        return accumulator, results.write(state[1], k, accumulator)

    return results.stacked(_repeat(step, (first, arrays), rows, skipped, reverse, name)[1], back_prop)


def _fold(reverse: bool) -> Function:
    def fold(
        fn: Function,
        elems: Any,
        initializer: Any = None,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
        name: str | None = None,
    ) -> Any:
        """The last value of `accumulator = fn(accumulator, row)`. By default it starts as a row."""
        rows = _Rows(elems, "foldr" if reverse else "foldl")
        first, skipped = _start(rows, initializer, reverse)
        last = _repeat(lambda k, accumulator: fn(accumulator, rows[k]), first, rows, skipped, reverse, name)
        return last if back_prop else nest.map_leaves(raw.StopGradient, last)

    return fold


foldl, foldr = _fold(reverse=False), _fold(reverse=True)


name_functions(__name__)
