"""State that outlives a call, and the context through which kernels reach it."""

import weakref
from _thread import RLock
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import setitem
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

import numpy as np

from tailrace.core import dtypes, undo
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import FailedPreconditionError, UnimplementedError
from tailrace.core.paths.file_policy import FilePolicy
from tailrace.core.process.locks import new_lock
from tailrace.core.process.memory import is_unshared
from tailrace.core.shapes import Shape
from tailrace.core.static import Static

_Resource = TypeVar("_Resource")
# Takes a matrix over a variable's value, and the numbers of the rows that are about to be overwritten.
KeepRows: TypeAlias = Callable[[Array, Array], None]


class _Changes:
    """Counts over all variables. Assigning to a class's attribute would slow every use of its instances."""

    newest_version = 0


changes = _Changes()


class Watch:
    """Tells whoever has copied some variables' values, as packing weights does, that one has changed."""

    __slots__ = ("__weakref__", "has_changed")

    def __init__(self, has_changed: bool = False) -> None:
        self.has_changed = has_changed


class VariableState:
    """A variable's current value. An array that anything else refers to is never changed, but replaced."""

    # A WeakSet's callback is Python code, which could swallow Ctrl-C.
    all: ClassVar[set["weakref.ref[VariableState]"]] = set()

    def __init__(self, name: str, dtype: DType, shape: Shape) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape
        self._value: Array | None = None
        self.version = 0
        self.author: int | None = None
        self.why_empty = "nothing has been assigned to it"
        self.lock = new_lock()  # Held across a read, a change and a write.
        self._is_changing = False
        self._watches: set[weakref.ref[Watch]] = set()
        VariableState.all.add(weakref.ref(self, VariableState.all.discard))

    def static(self) -> Static:
        """That of its handle."""
        return Static(dtypes.resource, (), content=Static(self.dtype, self.shape))

    @property
    def value(self) -> Array | None:
        value = self._value  # First, so that `change` sees this reference unless it is seen here.
        if self._is_changing:
            del value
            with self.lock:
                return self._value
        return value

    def has_value(self) -> bool:
        return self.value is not None

    def read(self) -> Array:
        value = self.value
        if value is None:
            raise FailedPreconditionError(
                f"variable {self.name!r} has no value: {self.why_empty}",
                fix="load the model with its checkpoint, or run the variable's initializer first",
            )
        return value

    def watched_by(self, watch: Watch) -> Array | None:
        """The value. The watch is told of its next change."""
        self._watches.add(weakref.ref(watch, self._watches.discard))
        return self.value

    def write(self, value: Array | None) -> None:
        """Take ownership of an array that nothing will write to. Unlike `update`, it is never undone."""
        with self.lock:
            self._store(value, None)

    def update(self, value: Array | None) -> None:
        """An op's write, which is part of the thread's step. The caller holds the lock."""
        undo.before_replacing(self, self.value)
        self._store(value, self.author)

    def revert(self, original: Callable[[Any], Any]) -> None:
        """A variable that got its first value in the step keeps that."""
        self._store(original(self._value), None)

    def _store(self, value: Array | None, author: int | None) -> None:
        while self._watches:  # Another thread may add one meanwhile.
            for reference in list(self._watches):
                if watch := reference():
                    watch.has_changed = True
                self._watches.discard(reference)
        # From that test on, this calls nothing and frees nothing, so no thread or signal comes between.
        _outgoing, self._value, self.author = self._value, value, author
        self.version = changes.newest_version = changes.newest_version + 1

    def change(self, modify: Callable[[Array, KeepRows | None], object]) -> None:
        """Let `modify` write to rows of the value, which is copied first unless nothing else can see it."""
        with self.lock:
            self.read()
            try:
                self._is_changing = True  # From here on, nobody gains a reference without the lock.
                self._change(modify)
            finally:
                self._is_changing = False

    @undo.all_or_nothing
    def _change(self, modify: Callable[[Array, KeepRows | None], object]) -> None:
        held_once = [np.empty(0)]
        is_ours_alone = is_unshared(cast(Array, self._value), held_once[0])
        value = cast(Array, self._value)
        if is_ours_alone:
            modify(value, self._keep_rows)
            self._store(value, self.author)
        else:
            modify(value := value.copy(), None)
            self.update(value)

    def _keep_rows(self, matrix: Array, rows: Array) -> None:
        def save() -> undo.Patch:
            shape, kept = matrix.shape, matrix.take(rows, 0)
            return lambda value: setitem(value.reshape(shape), rows, kept)

        rows = rows.copy()  # They may be the caller's array.
        undo.before_patching(self, self._value, len(rows) * matrix.shape[1], matrix.size, save)


def locks_of(states: Iterable[VariableState]) -> list[RLock]:
    """In one order for all threads, so that none waits in a circle."""
    return [state.lock for state in sorted(set(states), key=id)]


@undo.all_or_nothing
def update_together(states: Sequence[VariableState], values: Sequence[Array]) -> None:
    """The caller holds their locks."""
    for state, value in zip(states, values, strict=True):
        state.update(value)


class KernelContext:
    """What a kernel may use besides its inputs. Each loaded model has its own."""

    def __init__(self) -> None:
        self.resources: dict[Hashable, Any] = {}
        self.files = FilePolicy()

    def resource(self, key: Hashable, create: Callable[[], _Resource]) -> _Resource:
        """The resource with this key, created on first use."""
        found = self.resources.get(key)
        return self.resources.setdefault(key, create()) if found is None else found

    def function(self, function: Any) -> Callable[..., Sequence[Array]]:
        """A function attribute as a callable from arrays to a list of arrays."""
        raise UnimplementedError("functions can be called only from a graph")
