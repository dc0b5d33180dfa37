"""Add plain nodes, and a saver made of them, to a meta graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tailrace.core import dtypes, protos
from tailrace.core.dtypes import Array, DType
from tailrace.core.opdef import as_array
from tailrace.graph.names import Names, as_node_name
from tailrace.graph.proto.messages import encode_constant, new_node_def


class Stored(NamedTuple):
    """A variable or a table, as a saver sees it."""

    handle: str
    parts: dict[str, DType]  # by key: a variable's value, or a table's keys and values
    is_reference: bool = False


class GraphWriter:
    def __init__(self, meta_graph: protos.MetaGraphDef) -> None:
        self.meta_graph = meta_graph
        self.names = Names(node.name for node in meta_graph.graph_def.node)

    def add(self, op: str, name: str, /, *inputs: str, after: Sequence[str] = (), **attrs: Any) -> str:
        """Gives the node's name, which is made legal and unique."""
        name, controls = self.names.claim(as_node_name(name)), [f"^{other}" for other in after]
        self.meta_graph.graph_def.node.append(new_node_def(op, name, *inputs, *controls, **attrs))
        return name

    def constant(self, name: str, value: Array, dtype: DType) -> str:
        name = self.add("Const", name, dtype=dtype)
        self.meta_graph.graph_def.node[-1].attr["value"].tensor.CopyFrom(encode_constant(value, dtype))
        return name

    def variable(self, name: str, dtype: DType, shape: Any) -> str:
        name = self.add("VarHandleOp", name, dtype=dtype, shape=shape)
        self.meta_graph.graph_def.node[-1].attr["shared_name"].s = name.encode()
        return name

    def read(self, handle: str, dtype: DType) -> str:
        return self.add("ReadVariableOp", f"{handle}/Read/ReadVariableOp", handle, dtype=dtype)

    def assign(self, handle: str, value: str, dtype: DType, is_reference: bool = False) -> str:
        if is_reference:
            return self.add("Assign", f"{handle}/Assign", handle, value, T=dtype)
        return self.add("AssignVariableOp", f"{handle}/Assign", handle, value, dtype=dtype)

    def saver(self, stored: Sequence[Stored], texts: dict[str, bytes]) -> None:
        """`texts` are written with the values, by key, and never read."""
        filename = self.add("Placeholder", "saver_filename", dtype=dtypes.string, shape=())
        parts = {key: dtype for item in stored for key, dtype in item.parts.items()}
        values = [x for item in stored for x in self._values(item)]
        values += [self.constant("save/text", as_array(text), dtypes.string) for text in texts.values()]
        types = [*parts.values(), *[dtypes.string] * len(texts)]
        save = self.add(
            "SaveV2", "save/SaveV2", filename, *self._keys([*parts, *texts]), *values, dtypes=types
        )
        writes = []
        if parts:
            read = self.add(
                "RestoreV2", "save/RestoreV2", filename, *self._keys([*parts]), dtypes=[*parts.values()]
            )
            slots = {key: f"{read}:{slot}" for slot, key in enumerate(parts)}
            writes = [self._restore(item, [slots[key] for key in item.parts]) for item in stored]
        saver = self.meta_graph.saver_def
        saver.filename_tensor_name, saver.version = f"{filename}:0", saver.V2
        saver.save_tensor_name = (
            self.add("Identity", "save/done", filename, after=[save], T=dtypes.string) + ":0"
        )
        saver.restore_op_name = self.add("NoOp", "save/restore_all", after=writes)

    def _keys(self, keys: Sequence[str]) -> list[str]:
        lists = {
            "tensor_names": [key.encode(errors="surrogateescape") for key in keys],
            "slices": [b""] * len(keys),
        }
        return [
            self.constant(f"save/{name}", np.array(x, object), dtypes.string) for name, x in lists.items()
        ]

    def _values(self, item: Stored) -> list[str]:
        first, *rest = item.parts.values()
        if not rest:
            return [item.handle if item.is_reference else self.read(item.handle, first)]
        export = self.add("LookupTableExportV2", "save/export", item.handle, Tkeys=first, Tvalues=rest[0])
        return [export, f"{export}:1"]

    def _restore(self, item: Stored, values: Sequence[str]) -> str:
        first, *rest = item.parts.values()
        if not rest:
            return self.assign(item.handle, values[0], first, item.is_reference)
        return self.add("LookupTableImportV2", "save/import", item.handle, *values, Tin=first, Tout=rest[0])
