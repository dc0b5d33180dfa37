"""Load a model: import its graph, restore its variables and run its init op.

That is all that a signature needs. The saved objects come to life one by one, when they are asked for.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tailrace.compiler.backend import checked_precision
from tailrace.core.dtypes import Array
from tailrace.core.errors import AbortedError, NotFoundError, OpError, listing
from tailrace.core.paths.file_policy import Sandbox
from tailrace.core.paths.urls import Url
from tailrace.core.process.locks import new_lock
from tailrace.formats import files, folders
from tailrace.formats.files import PathLike, as_path
from tailrace.formats.models import ModelFile, read_model, version_at
from tailrace.runtime.sessions.session import Session
from tailrace.saving.load.loaded_graph import INTERNAL_SIGNATURES, LoadedGraph
from tailrace.saving.load.loaded_object import LoadedObject
from tailrace.saving.load.signatures import Signature, Signatures, from_proto

if TYPE_CHECKING:
    from tailrace.api.state.variable import Variable
    from tailrace.saving.load.pickling import Snapshot
    from tailrace.saving.load.reviver import Reviver

DEFAULT_SIGNATURE = "serving_default"
_MOST_ATTEMPTS = 5

_Value = TypeVar("_Value")


def load(
    path: PathLike,
    tags: Sequence[str] | None = None,
    *,
    checkpoint: PathLike | None = None,
    allow_read: Iterable[PathLike] | PathLike = (),
    allow_write: Iterable[PathLike] | PathLike = (),
    precision: str | None = None,
) -> "Model":
    """Load a SavedModel, a GraphDef (.pb or .pbtxt) or a .meta file, from a path or a URL.

    `tags` choose among a SavedModel's meta graphs. `checkpoint` gives the variables' values, in
    place of those saved with the model. The model's ops may read its own assets and checkpoint and
    files whose paths are fed to it; `allow_read` and `allow_write` name other files or folders.
    With `precision="fast"`, compiled products and convolutions round their operands to 16 bits.
    """
    readable, writable = _paths(allow_read), _paths(allow_write)
    precision = None if precision is None else checked_precision(precision)
    return read_and_use(
        path, tags, lambda file: from_file(file, checkpoint, Sandbox(readable, writable), precision=precision)
    )


def read_and_use(path: PathLike, tags: Sequence[str] | None, use: Callable[[ModelFile], _Value]) -> _Value:
    """What `use` makes of the model. If a save replaces the files meanwhile, it starts again."""
    path = as_path(path)
    for attempt in range(_MOST_ATTEMPTS):
        if isinstance(path, Url):
            # A URL that is parsed anew has seen no file yet.
            with suppress(AbortedError):
                return use(read_model(os.fspath(path), tags))
            continue
        # A save may replace the files meanwhile. If one does, the next attempt makes it wait.
        once = partial(_unless_replaced, path, lambda: use(read_model(path, tags)))
        if found := folders.while_locked(path, once, shared=True) if attempt else once():
            return found[0]
    raise AbortedError(f"{path} keeps changing while it is read", fix="let its writer finish")


def _unless_replaced(path: Path, read: Callable[[], _Value]) -> tuple[_Value] | None:
    version = version_at(path)
    try:
        found = read()
    except OpError:
        if version_at(path) == version:
            raise
        return None
    return (found,) if version_at(path) == version else None


def _paths(given: Iterable[PathLike] | PathLike) -> list[str]:
    return [os.fspath(as_path(path)) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


def from_file(
    file: ModelFile,
    checkpoint: PathLike | None,
    sandbox: Sandbox,
    *,
    initialize: bool = True,
    precision: str | None = None,
) -> "Model":
    """Without `initialize`, the model's init op does not run."""
    return set_up(file, lambda: LoadedModel(file, sandbox, precision=precision), checkpoint, initialize)


def set_up(
    file: ModelFile, make: Callable[[], "LoadedModel"], checkpoint: PathLike | None, initialize: bool = True
) -> "Model":
    try:
        loaded = make()
        loaded.restore(file.checkpoint if checkpoint is None else checkpoint)
        if initialize:
            loaded.initialize()
    except OpError as error:
        if not isinstance(error, files.OUTAGES):
            files.require_unchanged(file.path)  # A save meanwhile would explain it.
        raise error.at(f"model {str(file.path)!r}") from None
    files.require_unchanged(file.path)
    return loaded.root


class LoadedModel(LoadedGraph):
    """The graph with its signatures and objects."""

    root: "Model"

    def __init__(
        self, file: ModelFile, sandbox: Sandbox, session: Session | None = None, precision: str | None = None
    ) -> None:
        super().__init__(file, sandbox, session, precision)
        self._reviver: Reviver | None = None
        self._lock = new_lock()
        self.root = Model(self, 0 if self.objects.nodes else -1)

    def __reduce__(self) -> tuple[Any, ...]:
        from tailrace.saving.load import pickling

        return _Unpickled, (pickling.snapshot(self.reviver),)

    @property
    def reviver(self) -> "Reviver":
        from tailrace.saving.load.reviver import Reviver

        with self._lock:
            self._reviver = self._reviver or Reviver(self)
            return self._reviver

    def _saved_gradient(
        self, name: str, holder: str, dys: Sequence[Any], outputs: Sequence[Any]
    ) -> list[Any]:
        from tailrace.saving.load import custom_gradients

        return custom_gradients.apply(self, name, holder, dys, outputs)

    @cached_property
    def signatures(self) -> Signatures:
        saved = self.file.meta_graph.signature_def
        if not saved and self.file.kind != "saved_model":
            from tailrace.saving.load.inferred_signatures import inferred_signature

            return Signatures([DEFAULT_SIGNATURE], lambda name: inferred_signature(name, self))
        # Only the objects tell in which order they were given.
        listed = self.children(0).get("signatures", 0) if self.objects.nodes else 0
        given = self.children(listed) if 0 < listed < len(self.objects.nodes) else ()
        names = [
            name for name in (*given, *sorted(saved)) if name in saved and name not in INTERNAL_SIGNATURES
        ]
        return Signatures(names, lambda name: from_proto(name, saved[name], self))

    @cached_property
    def default_signature(self) -> Signature:
        signatures = self.signatures
        if DEFAULT_SIGNATURE in signatures or len(signatures) == 1:
            return signatures.get(DEFAULT_SIGNATURE) or next(iter(signatures.values()))
        fix = (
            f"choose one of its signatures: {listing(signatures)}"
            if signatures
            else "feed and fetch tensors by name"
        )
        raise NotFoundError("the model has no default signature", fix=fix)

    @cached_property
    def call(self) -> Callable[..., Any]:
        """What calling the model does."""
        function: Any = self.root._loaded_child("__call__") if "__call__" in self.root._loaded_names else None
        if not hasattr(function, "default_signature"):
            try:
                return self.default_signature.__call__
            except NotFoundError:  # It is raised by the call, and not by `hasattr`.
                return lambda *args, **kwargs: self.default_signature
        with suppress(NotFoundError):
            function.default_signature = self.default_signature
        return function


class _Unpickled(LoadedModel):
    def __init__(self, taken: "Snapshot") -> None:
        from tailrace.saving.load import pickling

        self._assets = taken.assets
        super().__init__(taken.parsed_file(), taken.sandbox, precision=taken.precision)
        self.checkpoint = taken.checkpoint
        pickling.put_back(taken, self)

    def _asset_paths(self) -> dict[str, Array]:
        return self._assets


class _FromGraph(Generic[_Value]):
    """Like a property, but an attribute of the same name can be set, as a saved object may need."""

    def __init__(self, get: Callable[["Model"], _Value]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, model: "Model | None", owner: Any = None) -> _Value:
        return self if model is None else self._get(model)  # type: ignore[return-value]


class Model(LoadedObject):
    """A loaded model. It shares no state with any other, and any number of threads may call it."""

    __slots__ = ("signatures",)
    _loaded_from: LoadedModel

    file = _FromGraph(lambda model: model._loaded_from.file)
    graph = _FromGraph(lambda model: model._loaded_from.graph)
    session = _FromGraph(lambda model: model._loaded_from.session)
    init_ops = _FromGraph(lambda model: model._loaded_from.init_ops)
    assets = _FromGraph(lambda model: model._loaded_from.assets)
    default_signature = _FromGraph(lambda model: model._loaded_from.default_signature)
    tensorflow_version = _FromGraph(
        lambda model: model._loaded_from.file.meta_graph.meta_info_def.tensorflow_version
    )

    def __init__(self, loaded: LoadedModel, number: int) -> None:
        super().__init__(loaded, number)
        # Those that were saved. A bare graph gets one, inferred from its placeholders and unread tensors.
        self.signatures = loaded.signatures

    # The saved `__call__`. If there is none that takes the arguments, the default signature.
    __call__ = _FromGraph(lambda model: vars(model).get("__call__") or model._loaded_from.call)

    def run(
        self,
        fetches: str | Sequence[str],
        feeds: Mapping[str, Any] | None = None,
        targets: Sequence[str] = (),
    ) -> Any:
        """Compute tensors by name, given others. `targets` are nodes to run for their effects.

        Gives a list of arrays, or one array if `fetches` is one name.
        """
        session, targets = self._loaded_from.session, [targets] if isinstance(targets, str) else targets
        if isinstance(fetches, str):
            return session.run([fetches], feeds, targets)[0]
        return session.run(fetches, feeds, targets)

    @_FromGraph
    def warm_up(self) -> Callable[..., list[str]]:
        """`warm_up(*requests, signature=None)` compiles the signatures now, before any request waits."""
        from tailrace.saving.load.warm_up import warm_up_model

        if "warm_up" in self._loaded_names:
            return self._loaded_child("warm_up")
        return partial(warm_up_model, self._loaded_from, lambda: self._loaded_from.default_signature)

    def get_function(self, path: str) -> Any:
        """The saved function at a path of attributes, keys and positions, such as "layers.0.__call__"."""
        return self._loaded_from.reviver.function_at(path)

    @_FromGraph
    def variables(self) -> list["Variable"]:
        """The saved object's list of this name, or else all of them."""
        return self._loaded_from.reviver.root_variables()

    @_FromGraph
    def trainable_variables(self) -> list["Variable"]:
        listed = self._loaded_from.reviver.listed_variables("trainable_variables")
        if listed is not None:
            return listed
        return [x for x in self._loaded_from.reviver.root_variables() if x.trainable]

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        children = {name: x for name, x in super()._trackable_children().items() if name != "signatures"}
        if self._loaded_as < 0:
            return self._loaded_from.reviver.graph_objects | children
        return children | {"signatures": self.signatures} if "signatures" in self._loaded_names else children

    def __repr__(self) -> str:
        return f"<tailrace model {str(self._loaded_from.file.path)!r}>"
