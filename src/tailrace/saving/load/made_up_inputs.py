"""Values for a signature's inputs, where only their shapes matter."""

from collections.abc import Iterator, Mapping

import numpy as np

from tailrace.api.values.composite import Spec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, protos, shapes
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import invalid
from tailrace.graph.nodes import Function, Output

# For unknown axes other than the batch. Some networks need large images, or multiples of their stride.
_LENGTHS = (37, 96, 256)


def made_up(key: str, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Floats are between 0 and 1, and the same on every run. Integers are 1, and strings are empty."""
    try:
        if dtype.is_floating:
            return np.random.default_rng(0).random(shape, np.float32).astype(dtype.numpy, copy=False)
        return np.full(shape, b"" if dtype is dtypes.string else int(not dtype.is_bool), dtype.numpy)
    except (ValueError, MemoryError) as error:
        raise invalid(
            f"cannot make input {key!r} of shape {shapes.show(shape)}: {error}", fix="use smaller lengths"
        ) from None


def guesses(specs: Mapping[str, Spec]) -> Iterator[dict[str, Array]]:
    """Batches of one that a signature may accept, the likeliest first. In the last, strings are JPEGs."""
    choices = dict.fromkeys(tuple(_shape(key, x, length) for key, x in specs.items()) for length in _LENGTHS)
    for chosen in choices:
        inputs = {key: made_up(key, x.dtype, s) for (key, x), s in zip(specs.items(), chosen, strict=True)}
        yield inputs
    if strings := [key for key, spec in specs.items() if spec.dtype is dtypes.string]:
        picture = raw.EncodeJpeg(made_up("picture", dtypes.uint8, (_LENGTHS[-1], _LENGTHS[-1], 3))).numpy()
        yield inputs | {key: np.full(inputs[key].shape, np.array(picture, object)) for key in strings}


def made_up_example(function: Function, param: Output) -> bytes | None:
    """A tf.Example with every feature that the prepared function parses out of this input, if it does."""
    from tailrace.formats.examples import KINDS, encode_feature
    from tailrace.graph.passes.example_features import features_of

    example = protos.Example()
    for name, wanted in (features_of(function, param) or {}).items():
        if name.isprintable():
            values = made_up(name, wanted.dtype, tuple(1 if n is None else n for n in wanted.shape))
            if wanted.default is not None and wanted.default.size == values.size:
                values = wanted.default
            example.features.feature[name].MergeFromString(encode_feature(KINDS[wanted.dtype], values))
    return example.SerializeToString(deterministic=True) or None


def _shape(key: str, spec: Spec, length: int) -> tuple[int, ...]:
    if not isinstance(spec, TensorSpec) or (dims := spec.shape.lengths) is None:
        raise invalid(f"input {key!r} is not a dense tensor of known rank")
    return tuple((length if axis else 1) if n is None else n for axis, n in enumerate(dims))
