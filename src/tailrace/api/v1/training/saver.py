"""`Saver`: checkpoints in which each variable is stored under its name, by ops in the graph."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tailrace.api.control.graph_scopes import control_dependencies, group, last_operation
from tailrace.api.lookup.tables import MutableHashTable
from tailrace.api.state.variable import Variable
from tailrace.api.v1.graph_collections import get_collection, global_variables
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.training import checkpoint_files, meta_graphs
from tailrace.api.v1.training.global_step import global_step as step_in
from tailrace.api.v1.variable_defs import as_variable, slice_of
from tailrace.api.v1.variables import assign, node_name
from tailrace.api.wrapping import refuse
from tailrace.core import nest, protos
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import FailedPreconditionError, NotFoundError, invalid
from tailrace.core.scope import current
from tailrace.core.tensor import Operand, Tensor
from tailrace.core.undo import all_or_nothing
from tailrace.formats import files
from tailrace.graph.build.node_scopes import changed, prefixed
from tailrace.graph.build.symbolic import ReferenceTensor


class _Stored(NamedTuple):
    """A variable or a table, as tensors in a checkpoint."""

    keys: Sequence[str]
    slice_spec: str
    dtypes: Sequence[DType]
    read: Callable[[], Sequence[Any]]
    write: Callable[..., Any]  # Gives the operation, in a graph.


def _slice_spec(variable: Any) -> str:
    if not isinstance(variable, Variable) or (part := slice_of(variable)) is None:
        return ""
    extents = (f"{start},{length}" for start, length in zip(part.var_offset, part.var_shape, strict=True))
    return f"{' '.join(map(str, part.full_shape))} {':'.join(extents)}"


def _default_key(item: Any) -> str:
    if isinstance(item, Variable) and (part := slice_of(item)):
        return part.full_name
    return node_name(item.resource_handle if isinstance(item, MutableHashTable) else item)


def _named(var_list: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(var_list, Mapping):
        for key, value in var_list.items():
            if not isinstance(key, str):
                raise invalid(f"the keys of var_list must be names, not {key!r}", also=TypeError)
            yield from ((key, _saveable(x)) for x in (value if isinstance(value, list | tuple) else [value]))
    elif isinstance(var_list, list | tuple | set):
        items = {id(x): x for x in map(_saveable, nest.flatten(list(var_list))[0])}
        yield from ((_default_key(x), x) for x in items.values())
    else:
        raise invalid(f"var_list must be a list or a dict, not {var_list!r}", also=TypeError)


def _saveable(item: Any) -> Any:
    if not isinstance(item := as_variable(item), Variable | ReferenceTensor | MutableHashTable):
        raise invalid(f"only variables and mutable tables can be saved, not {item!r}", also=TypeError)
    return item


def _stored(key: str, item: Any, reshape: bool) -> _Stored:
    def fill_table(keys: Tensor, values: Tensor) -> Any:
        raw.LookupTableImportV2(item.resource_handle, keys, values)
        return last_operation()

    def fill_variable(value: Tensor) -> Any:
        if reshape:
            value = raw.Reshape(value, convert_to_tensor(item.shape.as_list(), "int64"))
        if isinstance(item, Variable):
            return item.assign(value, read_value=False)
        return assign(item, value).op

    if isinstance(item, MutableHashTable):
        dtypes = [item.key_dtype, item.value_dtype]
        return _Stored([f"{key}-keys", f"{key}-values"], "", dtypes, item.export, fill_table)
    return _Stored([key], _slice_spec(item), [item.dtype], lambda: [item], fill_variable)


class Saver:
    """It writes one shard, whatever `sharded` says, and `restore_sequentially` is only a hint."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: None = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = protos.SaverDef.V2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        """`var_list` is a list of variables, or a dict of them by the names to store them under."""
        refuse(builder=builder)
        checkpoint_files.require_second_format(write_version)
        if defer_build and var_list:
            raise invalid("with defer_build, the variables are those that exist later", "leave var_list out")
        self._is_eager = current().graph is None
        if self._is_eager and var_list is None:
            cause = "in eager code, a Saver cannot find the variables by itself"
            raise FailedPreconditionError(cause, fix="give it a var_list").also(RuntimeError)
        self._var_list, self._reshape, self._allow_empty = var_list, reshape, allow_empty
        self._name, self._filename = name or "save", filename or "model"
        self._pad_step_number, self._save_relative_paths = pad_step_number, save_relative_paths
        self.saver_def = saver_def or protos.SaverDef(
            max_to_keep=max_to_keep,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            version=write_version,
        )
        self._is_built, self._is_empty = saver_def is not None, False
        self._times: dict[str, float] = {}  # of the checkpoints that it may remove, the oldest first
        self._next_preserved = time.time() + self.saver_def.keep_checkpoint_every_n_hours * 3600
        if not defer_build:
            self.build()

    def build(self) -> None:
        if self._is_built:
            return
        if self._var_list is None:
            self._var_list = [*global_variables(), *get_collection(GraphKeys.SAVEABLE_OBJECTS)]
        named = sorted(_named(self._var_list), key=lambda pair: pair[0])
        self._stored = [_stored(key, item, self._reshape) for key, item in named]
        places = Counter((x.keys[0], x.slice_spec) for x in self._stored)
        if repeated := [key for (key, _), count in places.items() if count > 1]:
            raise invalid(f"two variables would be stored as {repeated[0]!r}", fix="give var_list as a dict")
        if not named and not self._allow_empty:
            raise invalid("there are no variables to save")
        self._is_built, self._is_empty = True, not named
        if not (self._is_eager or self._is_empty):
            self._add_nodes()

    def _add_nodes(self) -> None:
        graph, proto = current().graph, self.saver_def
        with prefixed(graph, self._name), changed(graph, control_inputs=()):
            with prefixed(graph, "filename"):  # Programs in other languages feed "save/Const" by name.
                default = convert_to_tensor(self._filename)
            prefix = raw.PlaceholderWithDefault(default, shape=(), name="Const")
            self._write(prefix)
            with control_dependencies([last_operation()]):
                proto.save_tensor_name = raw.Identity(prefix, name="control_dependency").name
            proto.filename_tensor_name, proto.restore_op_name = prefix.name, self._read(prefix).name

    def _keys_and_slices(self) -> list[list[str]]:
        return [
            [key for x in self._stored for key in x.keys],
            [x.slice_spec for x in self._stored for _ in x.keys],
        ]

    def _write(self, prefix: Any) -> None:
        values = [value for x in self._stored for value in x.read()]
        raw.SaveV2(prefix, *self._keys_and_slices(), values)

    @all_or_nothing
    def _read(self, prefix: Any) -> Any:
        dtypes = [dtype for x in self._stored for dtype in x.dtypes]
        values = iter(raw.RestoreV2(prefix, *self._keys_and_slices(), dtypes=dtypes))
        return group([x.write(*[next(values) for _ in x.keys]) for x in self._stored], name="restore_all")

    def as_saver_def(self) -> protos.SaverDef:
        return self.saver_def

    @property
    def last_checkpoints(self) -> list[str]:
        """Those that it has not removed yet, the oldest first."""
        return list(self._times)

    def set_last_checkpoints(self, last_checkpoints: Sequence[str]) -> None:
        self._times = dict.fromkeys(last_checkpoints, float("inf"))

    def set_last_checkpoints_with_time(self, last_checkpoints_with_time: Sequence[tuple[str, float]]) -> None:
        self._times = dict(last_checkpoints_with_time)

    def recover_last_checkpoints(self, checkpoint_paths: Sequence[str]) -> None:
        """Take over those of an earlier run."""
        self._times = {x: at for x in checkpoint_paths for at in checkpoint_files.get_checkpoint_mtimes([x])}

    def save(
        self,
        sess: Any,
        save_path: files.PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Gives the checkpoint's prefix, which is SAVE_PATH or SAVE_PATH-STEP."""
        self._check_usable(sess)
        refuse(save_debug_info=save_debug_info)
        if os.path.dirname(latest_filename := latest_filename or "checkpoint"):
            raise invalid(f"latest_filename must be a name, not the path {latest_filename!r}")
        prefix = os.fsdecode(save_path)
        if global_step is not None:
            step = step_in(sess, global_step) if isinstance(global_step, Operand | str) else int(global_step)
            prefix += f"-{step:08d}" if self._pad_step_number else f"-{step}"
        elif os.path.basename(prefix) == latest_filename:
            raise invalid(f"{prefix} is the file that lists the checkpoints", fix="save under another name")
        if self._is_eager and not self._is_empty:
            self._write(prefix)
        elif not self._is_empty:
            sess.run(self.saver_def.save_tensor_name, {self.saver_def.filename_tensor_name: prefix})
        if write_meta_graph and not self._is_eager:
            with sess.graph.as_default():
                self.export_meta_graph(
                    f"{prefix}.{meta_graph_suffix}", strip_default_attrs=strip_default_attrs
                )
        if write_state and not self._is_empty:
            self._record(prefix, latest_filename, meta_graph_suffix)
        return None if self._is_empty else prefix

    def _check_usable(self, sess: Any) -> None:
        if not self._is_built:
            raise FailedPreconditionError("the Saver is not built yet", fix="call build()").also(RuntimeError)
        if not self._is_eager and not hasattr(sess, "run"):
            raise invalid(f"sess must be a Session, not {sess!r}", also=TypeError)

    def _record(self, prefix: str, latest_filename: str, meta_graph_suffix: str) -> None:
        """The new one is on record before any other goes."""
        retired = []
        if most := self.saver_def.max_to_keep:
            self._times.pop(prefix, None)
            self._times[prefix] = time.time()
            retired = [(x, self._times.pop(x)) for x in list(self._times)[:-most][:1]]
        checkpoint_files.update_checkpoint_state(
            os.path.dirname(prefix),
            prefix,
            self.last_checkpoints,
            latest_filename,
            save_relative_paths=self._save_relative_paths,
        )
        for old, saved_at in retired:
            if saved_at > self._next_preserved:
                self._next_preserved += self.saver_def.keep_checkpoint_every_n_hours * 3600
            elif os.path.abspath(old) != os.path.abspath(prefix):  # One path has many spellings.
                checkpoint_files.remove_checkpoint(old, meta_graph_suffix=meta_graph_suffix)

    def restore(self, sess: Any, save_path: files.PathLike | None) -> None:
        """The variables need not have been initialized."""
        if self._is_empty:
            return
        self._check_usable(sess)
        if save_path is None:
            raise invalid(
                "save_path is None", fix="latest_checkpoint gives None if the folder has no checkpoint"
            )
        if not checkpoint_files.checkpoint_exists(prefix := os.fsdecode(save_path)):
            fix = "give its prefix, without .index or .data-00000-of-00001"
            raise NotFoundError(f"there is no checkpoint at {prefix}", fix=fix).also(ValueError)
        if self._is_eager:
            self._read(prefix)
        else:
            sess.run(self.saver_def.restore_op_name, {self.saver_def.filename_tensor_name: prefix})

    def export_meta_graph(
        self,
        filename: files.PathLike | None = None,
        collection_list: Sequence[str] | None = None,
        as_text: bool = False,
        export_scope: str | None = None,
        clear_devices: bool = False,
        clear_extraneous_savers: bool = False,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> protos.MetaGraphDef:
        saver_def = None if self._is_empty else self.saver_def
        options = export_scope, clear_devices, clear_extraneous_savers, strip_default_attrs, save_debug_info
        return meta_graphs.export_meta_graph(
            filename, None, None, saver_def, collection_list, as_text, None, *options
        )


def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Mapping[str, Any] | None = None,
) -> Saver | None:
    """Add its nodes and collections to the default graph. Gives its saver, or None if it has no variables."""
    is_path = isinstance(meta_graph_or_file, str | bytes | os.PathLike)
    meta_graph = meta_graphs.read_meta_graph(meta_graph_or_file) if is_path else meta_graph_or_file
    prefix = meta_graphs.import_into_default_graph(meta_graph, clear_devices, import_scope, input_map)
    if not meta_graph.saver_def.restore_op_name:
        return Saver() if global_variables() else None
    saver_def = protos.SaverDef.FromString(meta_graph.saver_def.SerializeToString())
    for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
        setattr(saver_def, field, prefix + getattr(saver_def, field))
    return Saver(saver_def=saver_def)
