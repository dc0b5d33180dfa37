"""`tr.data.Dataset`. Each method runs one op, or is made of other methods."""

import operator
import os
from collections import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.api.autograph.conversion import converted as with_autograph
from tailrace.api.control.graph_scopes import control_dependencies
from tailrace.api.data import padding, persistence, resampling
from tailrace.api.data.elements import (
    HandleSpec,
    Layout,
    NoneTensorSpec,
    batched_spec,
    common_spec,
    element_spec_of,
    legacy_spec,
    map_parts,
    map_specs,
    normalized,
    parts_of,
    unbatched_spec,
)
from tailrace.api.data.functions import Traced, traced, traced_with_state
from tailrace.api.data.generators import generated
from tailrace.api.data.iterator import Iterator, NumpyIterator
from tailrace.api.data.options import Options
from tailrace.api.debugging import Assert
from tailrace.api.random.seeds import draw
from tailrace.api.state.trackable import Trackable
from tailrace.api.values.composite import RaggedTensorSpec, SparseTensorSpec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.wrapping import as_value_error, refuse
from tailrace.core import dispatch, dtypes, registry, shapes
from tailrace.core.caches import cached_property
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.nest import Composite
from tailrace.core.protos import data as protos
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.nodes import in_order
from tailrace.ops.data.datasets import AUTOTUNE, INFINITE, UNKNOWN, dataset_in
from tailrace.ops.data.sequences import serialized_options

_KEY = TensorSpec((), dtypes.int64)
_SHARDS = os.cpu_count() or 1  # So many are written and read at once, unless a program says otherwise.


class DatasetSpec(HandleSpec):
    saved_as = "DATA_DATASET_SPEC"

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        super().__init__(element_spec)
        self._dataset_shape = TensorShape(dataset_shape)

    @property
    def value_type(self) -> type:
        return DatasetV2

    def _serialize(self) -> tuple[Any, ...]:
        return self.element_spec, self._dataset_shape

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec(self._dataset_shape, dtypes.variant)

    def _to_components(self, value: "DatasetV2") -> Tensor:
        return value._variant_tensor

    def _batch(self, batch_size: int | None) -> "DatasetSpec":
        return DatasetSpec(self.element_spec, self._component_specs._batch(batch_size).shape)

    def _unbatch(self) -> "DatasetSpec":
        return DatasetSpec(self.element_spec, self._component_specs._unbatch().shape)


def metadata_for(name: str | None) -> bytes:
    if name and not (isinstance(name, str) and name.isidentifier()):
        raise invalid(f"the name {name!r} is not an identifier")
    return protos.Metadata(name=name.encode()).SerializeToString() if name else b""


def variant_of(
    op_name: str, element_spec: Any, *inputs: Any, name: str | None = None, **attrs: Any
) -> Tensor:
    """Run an op that makes a dataset. Its inputs may be datasets, and its types and shapes are filled in."""
    op = registry.lookup(op_name)
    implied = {**Layout(element_spec).attrs, "metadata": metadata_for(name)}
    attrs |= {key: value for key, value in implied.items() if key in op.attrs}

    def argument(x: Any) -> Any:
        return x._variant_tensor if isinstance(x, DatasetV2) else x

    arguments = [
        list(map(argument, x)) if a.is_list else argument(x) for a, x in zip(op.inputs, inputs, strict=True)
    ]
    return dispatch.execute(op, arguments, attrs)[0]


def made_by(op_name: str, element_spec: Any, *inputs: Any, **attrs: Any) -> "DatasetV2":
    return DatasetV2(variant_of(op_name, element_spec, *inputs, **attrs), element_spec)


def checked(dataset: Any, what: str) -> "DatasetV2":
    if not isinstance(dataset, DatasetV2):
        raise invalid(f"{what} must be a Dataset, but is a {type(dataset).__name__}", also=TypeError)
    return dataset


def _known(value: Any) -> Any:
    """A scalar argument's value, or None if a graph has yet to compute it."""
    if not hasattr(value, "__tf_tensor__"):
        return value
    array = convert_to_tensor(value).static.value
    return None if array is None else array.tolist()


def _batch_length(batch_size: Any, drop_remainder: Any) -> int | None:
    size = _known(batch_size) if _known(drop_remainder) else None
    return None if size is None or np.ndim(size) or size < 1 else int(size)


def _shared_length(found: Sequence[Shape]) -> int | None:
    """Of the first axes of the parts of what is sliced."""
    length = None
    for shape in filter(None, found):
        length = shapes.merge_dim(length, shape[0], "the lengths of the parts")
    return length


def _determinism(deterministic: bool | None) -> str:
    return "default" if deterministic is None else str(bool(deterministic)).lower()


def _check_result(function: Traced, spec: TensorSpec, role: str) -> Traced:
    if not (isinstance(function.result_spec, TensorSpec) and spec.is_compatible_with(function.result_spec)):
        raise invalid(f"{role} must return a {spec.dtype} scalar, but returns {function.result_spec!r}")
    return function


def _inner_spec(function: Traced, role: str) -> Any:
    if not isinstance(function.result_spec, DatasetSpec):
        raise invalid(f"{role} must return a Dataset, but returns {function.result_spec!r}", also=TypeError)
    return function.result_spec.element_spec


class DatasetV2(abc.Iterable[Any], Composite, Trackable):
    """A sequence of elements, which is computed as it is read, and anew on each pass.

    Elements always come in their deterministic order, whatever `deterministic` says. `num_parallel_calls` and
    buffer sizes are upper limits: threads are used only where elements take long enough to be worth one.
    """

    def __init__(self, variant_tensor: Tensor, element_spec: Any = None) -> None:
        """A subclass may define `element_spec` rather than pass it."""
        vars(self).update(_variant_tensor=variant_tensor, _element_spec=element_spec)

    _variant_tensor: Tensor
    _element_spec: Any

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec, self._variant_tensor.dims or ())

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.element_spec)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        return {"_variant_tracker": self._variant_tracker} if save_type == "savedmodel" else {}

    @cached_property
    def _variant_tracker(self) -> persistence.VariantTracker | None:
        variant = self._variant_tensor
        return persistence.VariantTracker(variant) if persistence.can_be_remade(variant) else None

    def _then(self, op_name: str, *inputs: Any, **attrs: Any) -> "DatasetV2":
        """A stage whose elements are like these."""
        return made_by(op_name, self.element_spec, self, *inputs, **attrs)

    def __repr__(self) -> str:
        return f"<Dataset element_spec={self.element_spec!r}>"

    # Sources

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> "DatasetV2":
        """One element."""
        spec = element_spec_of(element := normalized(tensors))
        return made_by("TensorDataset", spec, Layout(spec).flatten(element), name=name)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> "DatasetV2":
        """An element for each position along the first axis, which all the parts must share."""
        whole = Layout(element_spec_of(element := normalized(tensors)))
        with as_value_error("from_tensor_slices"):
            spec, components = unbatched_spec(whole.spec), whole.flatten(element, by_rows=True)
            _shared_length([x.dims for x in components])
            return made_by("TensorSliceDataset", spec, components, name=name)

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """What `generator(*args)` yields, called anew for each pass. It may run on another thread."""
        if not callable(generator):
            raise invalid(f"generator must be callable, but is {generator!r}", also=TypeError)
        if (output_signature is None) == (output_types is None) or (output_types is None and output_shapes):
            raise invalid(
                "give output_signature, or else output_types and perhaps output_shapes", also=TypeError
            )
        metadata_for(name)
        spec = legacy_spec(output_types, output_shapes) if output_signature is None else output_signature
        values = () if args is None else args
        return DatasetV2(generated(generator, values, Layout(spec)), spec)

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: str | None = None) -> "DatasetV2":
        """With the arguments of Python's `range`."""
        if not 1 <= len(args) <= 3:
            raise invalid(f"range takes from 1 to 3 numbers, but was given {len(args)}")
        start, stop, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
        return made_by("RangeDataset", TensorSpec((), output_type), start, stop, step, name=name)

    @staticmethod
    def counter(
        start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: str | None = None
    ) -> "DatasetV2":
        start, step = convert_to_tensor(start, dtype), convert_to_tensor(step, dtype)
        if (known := _known(step)) and start.dtype in (dtypes.int32, dtypes.int64):
            stop = np.iinfo(np.int64).max if known > 0 else np.iinfo(np.int64).min
            return DatasetV2.range(converted(start, dtypes.int64), stop, known, output_type=dtype, name=name)
        return DatasetV2.from_tensors(0, name).repeat().scan(start, lambda count, _: (count + step, count))

    @staticmethod
    def random(
        seed: Any = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
    ) -> "DatasetV2":
        """Endless int64 numbers below 2**32."""
        inputs = *resampling.seeds_for(seed), raw.DummySeedGenerator()
        varies = bool(rerandomize_each_iteration)
        return made_by("RandomDatasetV2", _KEY, *inputs, rerandomize_each_iteration=varies, name=name)

    @staticmethod
    def list_files(
        file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: str | None = None
    ) -> "DatasetV2":
        """The paths that match one or more patterns, shuffled unless `shuffle` is False."""
        patterns = convert_to_tensor(_as_path(file_pattern), dtypes.string)
        paths = raw.MatchingFiles(patterns)
        count = raw.Size(paths, out_type=dtypes.int64)
        with control_dependencies([Assert(count > 0, ["No files matched pattern:", patterns])]):
            dataset = DatasetV2.from_tensor_slices(raw.Identity(paths), name)
        return dataset if shuffle is False else dataset.shuffle(raw.Maximum(count, 1), seed, name=name)

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> "DatasetV2":
        """Elements in the structure of the datasets, which are several arguments, or tuples and dicts."""
        if (datasets is None) == (not args):
            raise invalid("zip takes its datasets either by position or as `datasets`", also=TypeError)
        datasets = datasets if not args else args[0] if len(args) == 1 else args
        spec = map_parts(lambda x: checked(x, "each part of what is zipped").element_spec, datasets)
        return made_by("ZipDataset", spec, [x for (x,) in parts_of(datasets)], name=name)

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence["DatasetV2"], choice_dataset: "DatasetV2", stop_on_empty_dataset: bool = True
    ) -> "DatasetV2":
        """For each int64 of `choice_dataset`, the next element of the dataset with that number."""
        if not datasets:
            raise invalid("there are no datasets to choose from")
        if not _KEY.is_compatible_with(found := checked(choice_dataset, "choice_dataset").element_spec):
            raise invalid(f"choice_dataset must have int64 scalars, but has {found!r}", also=TypeError)
        spec = checked(datasets[0], "each of the datasets").element_spec
        for other in datasets[1:]:
            spec = common_spec(spec, checked(other, "each of the datasets").element_spec, "the datasets")
        stops = bool(stop_on_empty_dataset)
        return made_by(
            "DirectedInterleaveDataset", spec, choice_dataset, datasets, stop_on_empty_dataset=stops
        )

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence["DatasetV2"],
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> "DatasetV2":
        """Each element comes from a dataset drawn at random. `weights` may be a dataset of vectors."""
        if not datasets:
            raise invalid("there are no datasets to sample from")
        if isinstance(weights, DatasetV2):
            seeds = DatasetV2.random(seed, rerandomize_each_iteration).batch(2)
            choices = DatasetV2.zip(weights.map(lambda *shares: raw.Log(list(shares))), seeds)
            choices = choices.map(resampling.drawn_class)
        else:
            logits = convert_to_tensor([1.0] * len(datasets))
            if weights is not None:
                shares = convert_to_tensor(weights)
                if not shapes.compatible(shares.dims, (len(datasets),)):
                    raise invalid(
                        f"there are {len(datasets)} datasets, but weights has the shape {shares.shape}"
                    )
                if shares.dtype not in (dtypes.float32, dtypes.float64):
                    raise invalid(f"weights must be float32 or float64, not {shares.dtype}", also=TypeError)
                if not isinstance(weights, Tensor):  # Or the end of the others would never be noticed.
                    known = _known(shares) or [1] * len(datasets)
                    kept = [k for k, share in enumerate(known) if share > 0] or [0]
                    datasets, shares = [datasets[k] for k in kept], raw.GatherV2(shares, kept, 0)
                logits = raw.Log(shares)
            if len(datasets) == 1:
                return datasets[0]
            seeds = DatasetV2.random(seed, rerandomize_each_iteration).batch(2)
            choices = seeds.map(lambda pair: resampling.drawn_class(logits, pair))
        return DatasetV2.choose_from_datasets(datasets, choices, stop_on_empty_dataset)

    # Reading

    def __iter__(self) -> Iterator:
        if (graph := current().graph) is not None and not graph.building_function:
            raise invalid(
                "a dataset can be iterated over only eagerly or in a function",
                fix="use compat.v1.data.make_one_shot_iterator",
                also=RuntimeError,
            )
        return Iterator.over(self._variant_tensor, self._layout)

    def as_numpy_iterator(self) -> NumpyIterator:
        if current().graph is not None:
            raise invalid("as_numpy_iterator works only eagerly", also=RuntimeError)
        for (spec,) in parts_of(self.element_spec):
            if not isinstance(spec, TensorSpec | RaggedTensorSpec | SparseTensorSpec | NoneTensorSpec):
                raise invalid(f"values of {spec!r} have no form in NumPy", also=TypeError)
        return NumpyIterator(self)

    def get_single_element(self, name: str | None = None) -> Any:
        """The dataset must have exactly one."""
        attrs = {**self._layout.attrs, "metadata": metadata_for(name)}
        return self._layout.pack(raw.DatasetToSingleElement(self._variant_tensor, **attrs))

    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Any:
        """The state after `state = reduce_func(state, element)` for each element."""
        state = normalized(initial_state)
        step, spec = traced_with_state(reduce_func, element_spec_of(state), self.element_spec, "reduce_func")
        layout = Layout(spec)
        inputs = self._variant_tensor, layout.flatten(state), step.captures
        return layout.pack(
            raw.ReduceDataset(*inputs, f=step.function, **layout.attrs, metadata=metadata_for(name))
        )

    def cardinality(self) -> Tensor:
        """The number of elements, or INFINITE_CARDINALITY or UNKNOWN_CARDINALITY. None is computed."""
        return raw.DatasetCardinality(self._variant_tensor)

    def __len__(self) -> int:
        if current().graph is not None:
            raise invalid("len of a dataset works only eagerly", fix="use cardinality()", also=TypeError)
        if (count := int(self.cardinality())) in (INFINITE, UNKNOWN):
            raise invalid(
                f"the dataset's length is {'infinite' if count == INFINITE else 'unknown'}", also=TypeError
            )
        return count

    def __bool__(self) -> bool:
        return True

    def options(self) -> Options:
        """Its own merged with its inputs'. In a graph, only those that were attached in that graph."""
        if isinstance(variant := self._variant_tensor, SymbolicTensor):
            nodes = in_order(
                [variant.output.node], lambda node: [x.node for x in node.inputs], allow_cycles=True
            )
            parts = [node.attrs["serialized_options"] for node in nodes if node.op_name == "OptionsDataset"]
            return Options._parse("".join(parts).encode(errors="surrogateescape"), is_mutable=False)
        return Options._parse(serialized_options(dataset_in(variant._array)), is_mutable=False)

    def with_options(self, options: Options, name: str | None = None) -> "DatasetV2":
        return self._then(
            "OptionsDataset", serialized_options=Options().merge(options)._serialize(), name=name
        )

    # Choosing and ordering elements

    def apply(self, transformation_func: Callable[["DatasetV2"], Any]) -> "DatasetV2":
        return checked(transformation_func(self), "what transformation_func returns")

    def concatenate(self, dataset: "DatasetV2", name: str | None = None) -> "DatasetV2":
        spec = common_spec(self.element_spec, checked(dataset, "dataset").element_spec, "the two datasets")
        return made_by("ConcatenateDataset", spec, self, dataset, name=name)

    def repeat(self, count: Any = None, name: str | None = None) -> "DatasetV2":
        """Forever, if `count` is None or -1."""
        return self._then("RepeatDataset", -1 if count is None else count, name=name)

    def take(self, count: Any, name: str | None = None) -> "DatasetV2":
        return self._then("TakeDataset", count, name=name)

    def skip(self, count: Any, name: str | None = None) -> "DatasetV2":
        return self._then("SkipDataset", count, name=name)

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> "DatasetV2":
        """The elements at the positions `index`, `index + num_shards` and so on."""
        return self._then("ShardDataset", num_shards, index, name=name)

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: bool = True,
        name: str | None = None,
    ) -> "DatasetV2":
        """Each element is drawn from a buffer of the next `buffer_size`. A seed gives TensorFlow's order."""
        inputs = buffer_size, *resampling.seeds_for(seed), raw.DummySeedGenerator()
        varies = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._then("ShuffleDatasetV3", *inputs, reshuffle_each_iteration=varies, name=name)

    def enumerate(self, start: Any = 0, name: str | None = None) -> "DatasetV2":
        return DatasetV2.zip(DatasetV2.range(start, np.iinfo(np.int64).max, name=name), self, name=name)

    def unique(self, name: str | None = None) -> "DatasetV2":
        """Without repetitions, of elements that are one int32, int64 or string tensor."""
        spec = self.element_spec
        if not isinstance(spec, TensorSpec) or spec.dtype not in (dtypes.int32, dtypes.int64, dtypes.string):
            raise invalid(f"unique needs one int32, int64 or string tensor, not {spec!r}", also=TypeError)
        return self._then("UniqueDataset", name=name)

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> "DatasetV2":
        """Without the elements whose making raises an error."""
        return self._then("IgnoreErrorsDataset", log_warning=log_warning, name=name)

    def prefetch(self, buffer_size: Any, name: str | None = None) -> "DatasetV2":
        """Make up to so many elements on another thread, before they are wanted."""
        return self._then("PrefetchDataset", AUTOTUNE if buffer_size is None else buffer_size, name=name)

    def cache(self, filename: Any = "", name: str | None = None) -> "DatasetV2":
        """The first whole pass is kept, in memory or in files with this prefix, and later ones read that."""
        return self._then("CacheDatasetV2", _as_path(filename), raw.DummyMemoryCache(), name=name)

    # Files

    def save(
        self,
        path: Any,
        compression: str | None = None,
        shard_func: Callable[..., Any] | None = None,
        checkpoint_args: Any = None,
    ) -> None:
        """Write the elements to a folder, for `load`. `shard_func` gives each one's file, as an int64."""
        refuse(checkpoint_args=checkpoint_args)
        shard = key_function(shard_func or (lambda *_: 0), self.element_spec, "shard_func")
        attrs = {"compression": compression or "", "use_shard_func": shard_func is not None}
        raw.SaveDataset(
            self._variant_tensor, os.fspath(path), shard.captures, shard_func=shard.function, **attrs
        )
        persistence.write_spec(path, self.element_spec)  # Last, so that a failure spares an earlier dataset.

    @staticmethod
    def load(
        path: Any,
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: Callable[["DatasetV2"], "DatasetV2"] | None = None,
        wait: bool = False,
    ) -> "DatasetV2":
        """What `save` wrote. `reader_func` makes one dataset of a dataset of the shards."""
        refuse(wait=wait)
        spec = persistence.read_spec(path) if element_spec is None else element_spec
        reader = _shard_reader(reader_func, spec)
        attrs = {"compression": compression or "", "reader_func": reader.function}
        return made_by("LoadDataset", spec, _as_path(path), reader.captures, **attrs)

    def snapshot(
        self,
        path: Any,
        compression: str | None = "AUTO",
        reader_func: Callable[["DatasetV2"], "DatasetV2"] | None = None,
        shard_func: Callable[..., Any] | None = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """Like `cache` with a file, but the files are used only while the pipeline up to here is the same."""
        source = self if shard_func else self.enumerate()
        shard = key_function(shard_func or (lambda k, _: k % _SHARDS), source.element_spec, "shard_func")
        reader = _shard_reader(reader_func, source.element_spec)
        attrs = {
            "compression": compression or "",
            "reader_func": reader.function,
            "shard_func": shard.function,
        }
        stored = source._then(
            "SnapshotDatasetV2", _as_path(path), reader.captures, shard.captures, **attrs, name=name
        )
        return stored if shard_func else stored.map(lambda _, element: element)

    def fingerprint(self) -> Tensor:
        """A uint64 that is the same for pipelines that were built alike. It differs from TensorFlow's."""
        return raw.DatasetFingerprint(self._variant_tensor)

    # Calling functions

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> "DatasetV2":
        """`map_func` is traced once and compiled. A tuple is spread over its parameters."""
        if synchronous and num_parallel_calls is not None:
            raise invalid("a synchronous map takes no num_parallel_calls")
        function, captures, spec = traced(map_func, self.element_spec, "map_func")
        attrs = {"f": function, "preserve_cardinality": True, "name": name}
        if num_parallel_calls is None:
            return made_by("MapDataset", spec, self, captures, force_synchronous=bool(synchronous), **attrs)
        attrs |= {
            "deterministic": _determinism(deterministic),
            "use_unbounded_threadpool": use_unbounded_threadpool,
        }
        return made_by("ParallelMapDatasetV2", spec, self, captures, num_parallel_calls, **attrs)

    def _tested(self, op_name: str, predicate: Callable[..., Any], name: str | None) -> "DatasetV2":
        test = traced(predicate, self.element_spec, "predicate")
        _check_result(test, TensorSpec((), dtypes.bool_), "predicate")
        return self._then(op_name, test.captures, predicate=test.function, name=name)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> "DatasetV2":
        return self._tested("FilterDataset", predicate, name)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> "DatasetV2":
        return self._tested("TakeWhileDataset", predicate, name)

    def scan(
        self, initial_state: Any, scan_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> "DatasetV2":
        """`scan_func(state, element)` returns the next state and the new element."""
        state = normalized(initial_state)
        step, spec = traced_with_state(
            scan_func, element_spec_of(state), self.element_spec, "scan_func", True
        )
        inputs = self, Layout(spec).flatten(state), step.captures
        attrs = {"f": step.function, "preserve_cardinality": True, "name": name}
        return made_by("ScanDataset", step.result_spec[1], *inputs, **attrs)

    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> "DatasetV2":
        """The elements of the datasets that `map_func` returns, one dataset after another."""
        inner = traced(map_func, self.element_spec, "map_func")
        return made_by(
            "FlatMapDataset",
            _inner_spec(inner, "map_func"),
            self,
            inner.captures,
            f=inner.function,
            name=name,
        )

    def interleave(
        self,
        map_func: Callable[..., Any],
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """Like `flat_map`, with `cycle_length` datasets open, which give `block_length` elements in turn."""
        inner = traced(map_func, self.element_spec, "map_func")
        lengths = (
            AUTOTUNE if cycle_length is None else cycle_length,
            1 if block_length is None else block_length,
        )
        arguments = _inner_spec(inner, "map_func"), self, inner.captures, *lengths
        if num_parallel_calls is None:
            return made_by("InterleaveDataset", *arguments, f=inner.function, name=name)
        attrs = {"f": inner.function, "deterministic": _determinism(deterministic), "name": name}
        return made_by(
            "ParallelInterleaveDatasetV4", *arguments, AUTOTUNE, AUTOTUNE, num_parallel_calls, **attrs
        )

    def rejection_resample(
        self,
        class_func: Callable[..., Any],
        target_dist: Any,
        initial_dist: Any = None,
        seed: Any = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """Pairs of a class and an element, of which some are dropped so that the classes have these shares.

        Without `initial_dist`, their present shares are estimated along the way.
        """
        target = resampling.as_shares(target_dist)
        classified = self.map(
            lambda *x: (with_autograph(class_func)(*x), x[0] if len(x) == 1 else x), name=name
        )
        is_all_filtered = False
        if initial_dist is None:
            prior = raw.Fill(raw.Shape(target), np.int64(resampling.PRIOR_COUNT))
            classes = self.map(class_func).batch(resampling.ESTIMATION_BATCH)
            estimates = classes.scan(prior, resampling.updated_estimate).unbatch()
            chances = estimates.map(lambda initial: resampling.acceptance(initial, target))
        else:
            initial = resampling.as_shares(initial_dist)
            chances = DatasetV2.from_tensors(resampling.acceptance(initial, target)).repeat()
            if None not in (known := (_known(initial), _known(target))):
                if np.allclose(*known):
                    return classified
                is_all_filtered = 0 in known[1]

        def is_accepted(chance: tuple[Tensor, Tensor], pair: tuple[Tensor, Any]) -> Tensor:
            return (
                draw("RandomUniform", np.zeros(0, np.int32), seed=seed, dtype=dtypes.float32)
                < chance[0][pair[0]]
            )

        filtered = DatasetV2.zip(chances, classified).filter(is_accepted).map(lambda _, pair: pair)
        if is_all_filtered:
            return filtered
        weights = chances.map(lambda _, share: (share, 1 - share))
        return DatasetV2.sample_from_datasets(
            [classified, filtered], weights, seed, stop_on_empty_dataset=True
        )

    # Batches and windows

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """So many elements, stacked along a new first axis."""
        spec = batched_spec(self.element_spec, _batch_length(batch_size, drop_remainder))
        if num_parallel_calls is None:
            return made_by("BatchDatasetV2", spec, self, batch_size, drop_remainder, name=name)
        inputs = self, batch_size, num_parallel_calls, drop_remainder
        return made_by(
            "ParallelBatchDataset", spec, *inputs, deterministic=_determinism(deterministic), name=name
        )

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: str | None = None,
    ) -> "DatasetV2":
        """Like `batch`. A length of None or -1 in `padded_shapes` is the longest in the batch."""
        vectors = padding.padded_shapes_for(self.element_spec, padded_shapes)
        values = padding.padding_values_for(self.element_spec, padding_values)
        known = map(padding.known_shape, vectors)
        padded = map_parts(lambda spec: TensorSpec(next(known), spec.dtype), self.element_spec)
        spec = batched_spec(padded, _batch_length(batch_size, drop_remainder))
        return made_by(
            "PaddedBatchDatasetV2", spec, self, batch_size, vectors, values, drop_remainder, name=name
        )

    def ragged_batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        row_splits_dtype: Any = dtypes.int64,
        name: str | None = None,
    ) -> "DatasetV2":
        """Like `batch`, but a part whose shape is not fully known becomes a ragged tensor."""

        def as_ragged(spec: Any) -> Any:
            if (
                not isinstance(spec, TensorSpec)
                or spec.shape.lengths is None
                or None not in spec.shape.lengths
            ):
                return spec
            levels = max(axis for axis, length in enumerate(spec.shape.lengths) if length is None)
            return RaggedTensorSpec(spec.shape, spec.dtype, levels, row_splits_dtype)

        def made_ragged(spec: Any, part: Any) -> Any:
            if not isinstance(part, Tensor) or not getattr(spec, "ragged_rank", 0):
                return part
            return spec.value_type.from_tensor(
                part, ragged_rank=spec.ragged_rank, row_splits_dtype=row_splits_dtype
            )

        ragged = Layout(map_specs(as_ragged, self.element_spec))
        dataset = self._recoded(ragged.spec, lambda x: ragged.flatten(map_parts(made_ragged, ragged.spec, x)))
        return dataset.batch(batch_size, drop_remainder, name=name)

    def _recoded(self, element_spec: Any, flatten: Callable[[Any], Sequence[Tensor]]) -> "DatasetV2":
        """Elements of another spec, whose flat tensors are made from these elements."""
        if self._layout.is_dense and element_spec == self.element_spec:
            return self
        is_spread = type(self.element_spec) is tuple
        flat = self.map(lambda *parts: tuple(flatten(parts if is_spread else parts[0])))
        return DatasetV2(flat._variant_tensor, element_spec)

    def sparse_batch(self, batch_size: Any, row_shape: Any, name: str | None = None) -> "DatasetV2":
        """Batches of dense tensors that fit in `row_shape`, as sparse tensors."""
        if not isinstance(spec := self.element_spec, TensorSpec):
            raise invalid(f"sparse_batch needs elements of one tensor, not {spec!r}", also=TypeError)
        (vector,) = padding.padded_shapes_for(TensorSpec(None, spec.dtype), row_shape)
        batches = SparseTensorSpec(shapes.concatenate((None,), padding.known_shape(vector)), spec.dtype)
        return made_by("DenseToSparseBatchDataset", batches, self, batch_size, vector, name=name)

    def _by_rows(self) -> "DatasetV2":
        return self._recoded(self.element_spec, lambda batch: self._layout.flatten(batch, by_rows=True))

    def unbatch(self, name: str | None = None) -> "DatasetV2":
        """The slices of each element along its first axis."""
        with as_value_error("unbatch"):
            spec = unbatched_spec(self.element_spec)
            _shared_length(self._layout.shapes)
        return made_by("UnbatchDataset", spec, self._by_rows(), name=name)

    def rebatch(self, batch_size: Any, drop_remainder: Any = False, name: str | None = None) -> "DatasetV2":
        """Like `unbatch` and then `batch`. A list of sizes is gone through again and again."""
        sizes = set(np.ravel(_known(batch_size)).tolist())
        size = sizes.pop() if len(sizes) == 1 else None
        with as_value_error("rebatch"):
            rows, length = unbatched_spec(self.element_spec), _shared_length(self._layout.shapes)
        is_exact = _known(drop_remainder) or (size and length is not None and length % size == 0)
        spec = batched_spec(rows, _batch_length(size, is_exact))
        return made_by("RebatchDatasetV2", spec, self._by_rows(), batch_size, drop_remainder, name=name)

    def window(
        self,
        size: Any,
        shift: Any = None,
        stride: Any = 1,
        drop_remainder: Any = False,
        name: str | None = None,
    ) -> "DatasetV2":
        """Each part of an element becomes a dataset of `size` such parts. Windows start `shift` apart."""
        spec = map_specs(DatasetSpec, self.element_spec)
        return made_by(
            "WindowDataset",
            spec,
            self,
            size,
            size if shift is None else shift,
            stride,
            drop_remainder,
            name=name,
        )

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Tensor, "DatasetV2"], Any],
        window_size: Any = None,
        window_size_func: Callable[[Tensor], Any] | None = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """Collect elements by their int64 key. `reduce_func(key, window)` gives a full window's dataset."""
        if (window_size is None) == (window_size_func is None):
            raise invalid("give either window_size or window_size_func")
        key = key_function(key_func, self.element_spec)
        reducer = traced(reduce_func, (_KEY, self._type_spec), "reduce_func")
        size = key_function(window_size_func or (lambda _: window_size), _KEY, "window_size_func")
        return made_by(
            "GroupByWindowDataset",
            _inner_spec(reducer, "reduce_func"),
            *(self, key.captures, reducer.captures, size.captures),
            key_func=key.function,
            reduce_func=reducer.function,
            window_size_func=size.function,
            name=name,
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: Any = False,
        name: str | None = None,
    ) -> "DatasetV2":
        """Padded batches of elements whose lengths lie between the same two boundaries."""
        if len(bucket_batch_sizes) != len(bucket_boundaries) + 1:
            raise invalid(
                f"{len(bucket_boundaries)} boundaries need {len(bucket_boundaries) + 1} batch sizes"
            )
        boundaries = list(map(operator.index, bucket_boundaries))

        def bucket_of(*parts: Any) -> Tensor:
            return padding.bucket_of(with_autograph(element_length_func)(*parts), boundaries)

        def size_for(bucket: Tensor) -> Tensor:
            return convert_to_tensor(bucket_batch_sizes, dtypes.int64)[bucket]

        def batches(bucket: Tensor, window: DatasetV2) -> DatasetV2:
            if no_padding:
                return window.batch(size_for(bucket), drop_remainder)
            padded = padded_shapes
            if pad_to_bucket_boundary:
                padded = padding.shapes_up_to_boundary(window.element_spec, padded, bucket, boundaries)
            return window.padded_batch(size_for(bucket), padded, padding_values, drop_remainder)

        return self.group_by_window(bucket_of, batches, window_size_func=size_for, name=name)


def _as_path(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _shard_reader(reader_func: Callable[[DatasetV2], DatasetV2] | None, element_spec: Any) -> Traced:
    def interleaved(shards: DatasetV2) -> DatasetV2:
        return shards.interleave(lambda shard: shard, _SHARDS, num_parallel_calls=AUTOTUNE)

    reader = traced(reader_func or interleaved, DatasetSpec(DatasetSpec(element_spec)), "reader_func")
    _inner_spec(reader, "reader_func")
    return reader


def key_function(function: Callable[..., Any], element_spec: Any, role: str = "key_func") -> Traced:
    """One that must give an int64 scalar."""
    key = traced(
        lambda *parts: convert_to_tensor(with_autograph(function)(*parts), dtypes.int64), element_spec, role
    )
    return _check_result(key, _KEY, role)
