"""Functions on tensors that TF2 has dropped, or has given another meaning."""

from collections.abc import Callable, Sequence
from typing import Any

import tailrace as tr
from tailrace.api.control.graph_scopes import last_operation
from tailrace.api.random.seeds import seed_pair
from tailrace.api.v1.session_values import SparseTensorValue
from tailrace.api.wrapping import check_choice
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """A condition that is a vector chooses rows. Nothing else is broadcast."""
    if x is None or y is None:
        return tr.where(condition, x, y, name)
    return raw.Select(condition, x, y, name=name)


def _caster(dtype: dtypes.DType, default_name: str) -> Callable[..., Any]:
    def cast(x: Any, name: str = default_name) -> Any:
        return tr.cast(x, dtype, name)

    return cast


to_float, to_double = _caster(dtypes.float32, "ToFloat"), _caster(dtypes.float64, "ToDouble")
to_int32, to_int64 = _caster(dtypes.int32, "ToInt32"), _caster(dtypes.int64, "ToInt64")
to_bfloat16 = _caster(dtypes.bfloat16, "ToBFloat16")
to_complex64 = _caster(dtypes.complex64, "ToComplex64")
to_complex128 = _caster(dtypes.complex128, "ToComplex128")


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Python 2's division, which rounds integers down."""
    x, y = operators.operands(x, y)
    return (raw.FloorDiv if x.dtype.is_integer else raw.RealDiv)(x, y, name=name or "div")


def floor_div(x: Any, y: Any, name: str | None = None) -> Tensor:
    return raw.FloorDiv(x, y, name=name)


def arg_max(input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None) -> Tensor:
    return tr.argmax(input, dimension, output_type, name)


def arg_min(input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None) -> Tensor:
    return tr.argmin(input, dimension, output_type, name)


def batch_gather(params: Any, indices: Any, name: str | None = None) -> Tensor:
    return tr.gather(params, indices, batch_dims=len(tr.convert_to_tensor(indices).shape) - 1, name=name)


def clip_by_average_norm(t: Any, clip_norm: Any, name: str | None = None) -> Tensor:
    t = tr.convert_to_tensor(t)
    return tr.clip_by_norm(t, clip_norm * tr.cast(tr.size(t), t.dtype), name=name)


def setdiff1d(x: Any, y: Any, index_dtype: Any = dtypes.int32, name: str | None = None) -> Any:
    return tr.raw_ops.ListDiff(x=x, y=y, out_idx=index_dtype, name=name)


def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    inputs = sparse_indices, output_shape, sparse_values, default_value
    return raw.SparseToDense(*inputs, validate_indices=validate_indices, name=name)


def space_to_depth(input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC") -> Tensor:
    return tr.nn.space_to_depth(input, block_size, data_format, name)


def depth_to_space(input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC") -> Tensor:
    return tr.nn.depth_to_space(input, block_size, data_format, name)


def _square_block(block_size: Any, block_shape: Any) -> list[Any]:
    if (block_size is None) == (block_shape is None):
        raise invalid("give either block_size or block_shape")
    return [block_shape if block_size is None else block_size] * 2


def space_to_batch(
    input: Any, paddings: Any, block_size: Any = None, name: str | None = None, block_shape: Any = None
) -> Tensor:
    """Of images. The block is one number, under either name."""
    return tr.space_to_batch(input, _square_block(block_size, block_shape), paddings, name)


def batch_to_space(
    input: Any, crops: Any, block_size: Any = None, name: str | None = None, block_shape: Any = None
) -> Tensor:
    """Of images. The block is one number, under either name."""
    return tr.batch_to_space(input, _square_block(block_size, block_shape), crops, name)


def batch_to_space_nd(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    return tr.batch_to_space(input, block_shape, crops, name)


def extract_image_patches(
    images: Any,
    ksizes: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: str | None = None,
    sizes: Any = None,
) -> Tensor:
    return tr.image.extract_patches(images, ksizes if sizes is None else sizes, strides, rates, padding, name)


def multinomial(
    logits: Any, num_samples: Any, seed: int | None = None, name: str | None = None, output_dtype: Any = None
) -> Tensor:
    return tr.random.categorical(logits, num_samples, output_dtype, seed, name)


def stateless_multinomial(
    logits: Any, num_samples: Any, seed: Any, output_dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    return tr.random.stateless_categorical(logits, num_samples, seed, output_dtype, name)


def get_seed(op_seed: int | None) -> tuple[int, int] | tuple[None, None]:
    return pair if any(pair := seed_pair(op_seed)) else (None, None)


def substr(input: Any, pos: Any, len: Any, name: str | None = None, unit: str = "BYTE") -> Tensor:
    return tr.strings.substr(input, pos, len, unit, name)


def string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> Any:
    """Each byte of `sep` is a separator. An empty one splits into bytes."""
    check_choice("result_type", result_type, ("SparseTensor", "RaggedTensor"))
    separators = next((x for x in (sep, delimiter) if x is not None), " ")
    indices, values, shape = raw.StringSplit(source, separators, skip_empty=skip_empty, name=name)
    if result_type == "SparseTensor":
        return tr.SparseTensor(indices, values, shape)
    return tr.RaggedTensor.from_value_rowids(values, indices[:, 0], shape[0])


def py_func(
    func: Callable[..., Any], inp: Sequence[Any], Tout: Any, stateful: bool = True, name: str | None = None
) -> Any:
    """`func` takes and gives NumPy arrays. With no outputs, a graph gets an operation to run."""
    result = tr.numpy_function(func, inp, Tout, stateful, name)
    return last_operation() if isinstance(Tout, list | tuple) and not Tout else result


def Print(
    input_: Any,
    data: Sequence[Any],
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """The input, which when it is computed writes the data to standard error."""
    return raw.Print(input_, list(data), message=message, first_n=first_n, summarize=summarize, name=name)


def convert_to_tensor_or_indexed_slices(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    return value if isinstance(value, tr.IndexedSlices) else tr.convert_to_tensor(value, dtype, name=name)


def convert_to_tensor_or_sparse_tensor(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    if isinstance(value, SparseTensorValue):
        return tr.SparseTensor(*value)
    return value if isinstance(value, tr.SparseTensor) else tr.convert_to_tensor(value, dtype, name=name)


name_functions(__name__)
