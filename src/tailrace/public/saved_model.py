"""`tr.saved_model`: load and save SavedModels as objects."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from tailrace.api.state.asset import Asset
from tailrace.api.state.trackable import Trackable, TrackableResource
from tailrace.core.errors import NotFoundError, invalid
from tailrace.core.scope import current, wait_for_queue
from tailrace.formats.files import PathLike, as_path
from tailrace.formats.models import contains_saved_model
from tailrace.formats.saved_model_names import CONSTANTS
from tailrace.saving.load import model
from tailrace.saving.options import LoadOptions, SaveOptions

__all__ = [
    "Asset",
    "LoadOptions",
    "SaveOptions",
    "contains_saved_model",
    "experimental",
    "load",
    "save",
]
__all__ += CONSTANTS
globals().update(CONSTANTS)

experimental = SimpleNamespace(TrackableResource=TrackableResource)


class NoSavedModelError(NotFoundError, OSError):
    """Also an OSError, as in TensorFlow."""


def load(
    export_dir: PathLike,
    tags: Iterable[str] | None = None,
    options: LoadOptions | None = None,
    *,
    allow_read: Sequence[PathLike] | PathLike = (),
    allow_write: Sequence[PathLike] | PathLike = (),
    precision: str | None = None,
) -> model.Model:
    """As `tr.load`, but a saved attribute hides one of the model's own, such as `run`, with the same name."""
    if not isinstance(options, LoadOptions | None):
        raise invalid(f"options must be LoadOptions, not {options!r}", also=TypeError)
    chosen = None if tags is None else [tags] if isinstance(tags, str) else list(tags)
    try:
        root = model.load(
            export_dir, chosen, allow_read=allow_read, allow_write=allow_write, precision=precision
        )
    except NotFoundError as error:
        if contains_saved_model(export_dir):  # What is missing is a tag set, or one of its files.
            raise error.also(ValueError, RuntimeError) from None
        raise NoSavedModelError(error.cause, fix=error.fix) from None
    for name in root._loaded_names:
        is_ours = name in vars(model.Model) and name != "signatures" and not name.startswith("_")
        if is_ours and not (
            name.endswith("variables") and root._loaded_from.is_list(root._loaded_names[name])
        ):
            vars(root)[name] = root._loaded_child(name)
    if options and options.experimental_load_function_aliases:
        vars(root)["function_aliases"] = root._loaded_from.reviver.function_aliases()
    return root


def save(obj: Any, export_dir: PathLike, signatures: Any = None, options: SaveOptions | None = None) -> None:
    """Write a module or a loaded model as a SavedModel. An interruption leaves the old one or the new one.

    `signatures` is a function that has an input signature, a concrete function or a loaded signature,
    or a dict of those. By default a loaded model keeps its own, and a module's only such function is used.
    """
    from tailrace.graph.build.tracing import init_scope
    from tailrace.saving.save import object_writer, resaving, serving

    if not isinstance(obj, Trackable):
        raise invalid(
            f"a {type(obj).__name__} cannot be saved by itself",
            fix="make it an attribute of a Module, and save that",
        )
    if current().graph is not None:
        raise invalid(
            "a model cannot be saved while a function or a graph is being built",
            fix="call save outside it",
            also=AssertionError,
        )
    path, named = as_path(export_dir), None if signatures is None else serving.by_key(signatures)
    options = options or SaveOptions()
    wait_for_queue()
    with init_scope():
        if isinstance(obj, model.Model):
            if named is None and obj.signatures is not obj._loaded_from.signatures:
                named = serving.by_key(obj.signatures)
            is_labelled = options.function_aliases or options.extra_tags
            if not is_labelled and resaving.can_resave(obj._loaded_from, named):
                return resaving.resave(obj._loaded_from, path, named)
        return object_writer.save_object(obj, path, named, options)
