"""`init_from_checkpoint`: variables whose initializers read a checkpoint."""

from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.api.state.variable import GraphVariable, Variable
from tailrace.api.v1.variable_scopes import named_variables
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.scope import PLAIN, entered
from tailrace.formats.checkpoint import CheckpointReader, load_checkpoint
from tailrace.formats.files import PathLike


def init_from_checkpoint(ckpt_dir_or_file: PathLike, assignment_map: Any) -> None:
    """The map leads from a name in the checkpoint to a variable, or to the name that `get_variable` gave one.

    Names that end with a slash are scopes, and "/" is the outermost. An eager variable is assigned at once.
    """
    reader = load_checkpoint(ckpt_dir_or_file)
    entries = assignment_map.items() if isinstance(assignment_map, Mapping) else assignment_map
    pairs = [pair for stored, target in entries for pair in _matches(stored, target)]
    for key, variable in pairs:
        if not reader.has_tensor(key):
            raise invalid(f"the checkpoint {reader.prefix} has no tensor {key!r} for {variable.name!r}")
        if not variable.shape.is_compatible_with(shape := reader.shape(key)):
            raise invalid(f"{variable.name!r} has shape {variable.shape}, but the stored {key!r} has {shape}")
    for key, variable in pairs:
        _initialize_from(reader, key, variable)


def _matches(stored: str, target: Any) -> Iterator[tuple[str, Variable]]:
    known = named_variables() or {}
    if isinstance(target, list) and len(target) == 1:
        (target,) = target
    if isinstance(target, Variable):
        yield stored, target
    elif not isinstance(target, str):
        raise invalid(f"{stored!r} is mapped to {target!r}, which is neither a variable nor a name")
    elif target in known:
        yield stored, known[target]
    elif not stored.endswith("/"):
        raise invalid(
            f"get_variable has made no {target!r}", fix="to map scopes, end both names with a slash"
        )
    else:
        scope = target[: target.rfind("/") + 1].lstrip("/")
        for name in sorted(x for x in known if x.startswith(scope)):
            yield stored.lstrip("/") + name.removeprefix(scope), known[name]


def _initialize_from(reader: CheckpointReader, key: str, variable: Variable) -> None:
    def stored() -> Any:
        return raw.RestoreV2(
            reader.prefix, [key], [""], dtypes=[variable.dtype], name="checkpoint_initializer"
        )[0]

    if not isinstance(variable, GraphVariable):
        with entered(PLAIN):
            variable.assign(stored())
        return
    with variable.graph.as_default(), variable.graph.control_dependencies(None):
        variable.initial_value = stored()
        variable.initial_value.set_shape(variable.shape)
        variable.initializer = variable.assign(variable.initial_value, read_value=False)
