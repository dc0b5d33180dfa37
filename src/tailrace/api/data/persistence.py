"""What puts a dataset in files: the spec beside a saved dataset, and the resource in a SavedModel."""

from collections.abc import Sequence
from typing import Any

from tailrace.api.state.trackable import TrackableResource
from tailrace.api.values.spec_codec import spec_codec
from tailrace.core import dispatch, dtypes, protos
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import NotFoundError, UnimplementedError
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.formats import files
from tailrace.ops.data.datasets import Dataset, Recipe
from tailrace.ops.lists.variants import Ragged
from tailrace.ops.sparse.serialization import SparsePart

_SPEC_FILE = "dataset_spec.pb"


def write_spec(path: files.PathLike, element_spec: Any) -> None:
    encoded = spec_codec.get().encode(element_spec).SerializeToString()
    files.make_folder(folder := files.as_path(path))
    files.replace_bytes(folder / _SPEC_FILE, encoded)


def read_spec(path: files.PathLike) -> Any:
    if not files.is_file(file := files.as_path(path) / _SPEC_FILE):
        raise NotFoundError(
            f"{file} does not exist", fix="pass the path that save was given, or an element_spec"
        )
    return spec_codec.get().decode(protos.parse(protos.StructuredValue, files.read_bytes(file), str(file)))


class VariantTracker(TrackableResource):
    """An eager dataset as a resource, which a SavedModel makes again by running the same ops."""

    def __init__(self, variant_tensor: Tensor) -> None:
        super().__init__()
        self.resource_handle = variant_tensor

    def _create_resource(self) -> Tensor:
        return _remade(self.resource_handle._array, dtypes.variant)


def can_be_remade(variant_tensor: Tensor) -> bool:
    """Not if it is symbolic, or reads from a generator."""
    dataset = (
        variant_tensor._array.item() if type(variant_tensor) is Tensor and not variant_tensor.ndim else None
    )
    return isinstance(dataset, Dataset) and all(stage.recipe for stage in dataset.stages())


def _remade(value: Array, dtype: DType) -> Tensor:
    if dtype is dtypes.variant:
        return _remade_variants(value)
    if dtype is not dtypes.resource:
        return current().literal(Tensor(value, dtype))
    return getattr(dispatch.raw, value.item())() if isinstance(value.item(), str) else Tensor(value, dtype)


def _remade_variants(value: Array) -> Tensor:
    items = value.ravel().tolist()
    if value.shape == (3,) and isinstance(items[0], SparsePart):
        return dispatch.raw.SerializeSparse(
            *(_remade(x.array, x.dtype) for x in items), out_type=dtypes.variant
        )
    if value.ndim and items:
        return dispatch.raw.Pack([_remade_variants(value[k, ...]) for k in range(len(value))])
    match items:
        case [Dataset(recipe=Recipe() as recipe)]:
            return _rerun(recipe)
        case [Ragged(splits, values, dtype)]:
            levels = [_remade(x, dtypes.from_numpy(x.dtype)) for x in splits]
            return dispatch.raw.RaggedTensorToVariant(levels, _remade(values, dtype), batched_input=False)
    raise UnimplementedError(
        f"a dataset of {type(items[0]).__name__ if items else 'no variants'} cannot be saved"
    )


def _rerun(recipe: Recipe) -> Tensor:
    arguments: list[Tensor | Sequence[Tensor]] = []
    for declared, given in zip(recipe.op.inputs, recipe.arguments, strict=True):
        tensors = list(map(_remade, given if declared.is_list else [given], declared.dtypes(recipe.attrs)))
        arguments.append(tensors if declared.is_list else tensors[0])
    attrs = {name: recipe.attrs[name] for name in recipe.op.attrs}
    return dispatch.execute(recipe.op, arguments, attrs)[0]
