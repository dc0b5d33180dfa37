"""Keep the first whole pass over a dataset, and give it again."""

from tailrace.core.errors import UnimplementedError
from tailrace.ops.data.cursors import Cursor, Element, State
from tailrace.ops.data.datasets import NAMED, Dataset, dataset_op
from tailrace.ops.data.sources import Listed

_CACHE = "input_dataset: variant, filename: string"


@dataset_op(f"{_CACHE}, cache: resource", name="CacheDatasetV2", is_stateful=True, **NAMED)
@dataset_op(_CACHE, **NAMED)
class CacheDataset(Dataset):
    input_dataset: Dataset
    filename: bytes

    def __post_init__(self) -> None:
        if self.filename:
            raise UnimplementedError("a cache in files is not supported")
        self.kept: tuple[Element, ...] | None = None

    def _count(self) -> int:
        return self.input_dataset.cardinality

    def open(self) -> Cursor:
        return _MemoryCache(self)


class _MemoryCache(Cursor):
    """A pass that is abandoned keeps nothing."""

    def __init__(self, dataset: CacheDataset) -> None:
        self._dataset = dataset
        self._seen: list[Element] | None = [] if dataset.kept is None else None
        self._input = dataset.input_dataset.open() if dataset.kept is None else Listed(dataset.kept)

    def next(self) -> Element | None:
        element = self._input.next()
        if (seen := self._seen) is not None:
            seen += () if element is None else (element,)
            if element is None or len(seen) == self._dataset.cardinality:
                self._dataset.kept = self._dataset.kept or tuple(seen)
        return element

    def save(self) -> State:
        return [self.kind, self._dataset.kept if self._seen is None else None, self._seen, self._input.save()]

    def restore(self, state: State) -> None:
        kept, seen, position = self.opened(state)
        if seen is None:
            self._dataset.kept = tuple(kept)
            self._input = Listed(self._dataset.kept)
        elif self._seen is None:
            self._input = self._dataset.input_dataset.open()
        self._seen = seen
        self._input.restore(position)
