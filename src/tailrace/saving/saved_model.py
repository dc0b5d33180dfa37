"""`tr.saved_model`: load and save SavedModels as objects."""

from collections.abc import Iterable, Sequence

from tailrace.api.asset import Asset
from tailrace.core.errors import NotFoundError, UnimplementedError
from tailrace.formats.files import PathLike
from tailrace.formats.models import contains_saved_model
from tailrace.saving import model

__all__ = ["DEFAULT_SERVING_SIGNATURE_DEF_KEY", "SERVING", "Asset", "contains_saved_model", "load"]

DEFAULT_SERVING_SIGNATURE_DEF_KEY = model.DEFAULT_SIGNATURE
SERVING = "serve"


def load(
    export_dir: PathLike,
    tags: Iterable[str] | None = None,
    options: None = None,
    *,
    allow_read: Sequence[PathLike] | PathLike = (),
    allow_write: Sequence[PathLike] | PathLike = (),
) -> model.Model:
    """As `tr.load`, but a saved attribute hides one of the model's own, such as `run`, with the same name."""
    if options is not None:
        raise UnimplementedError("LoadOptions are not supported", fix="leave options out")
    chosen = None if tags is None else [tags] if isinstance(tags, str) else list(tags)
    try:
        root = model.load(export_dir, chosen, allow_read=allow_read, allow_write=allow_write)
    except NotFoundError as error:
        raise (
            error.also(ValueError, RuntimeError) if contains_saved_model(export_dir) else error.also(OSError)
        ) from None
    for name in root._loaded_names:
        is_ours = name in vars(model.Model) and name != "signatures" and not name.startswith("_")
        if is_ours and not (
            name.endswith("variables") and root._loaded_from.is_list(root._loaded_names[name])
        ):
            vars(root)[name] = root._loaded_child(name)
    return root
