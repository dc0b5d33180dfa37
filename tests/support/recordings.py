"""Results as JSON, for comparing tailrace's with those that `python -m tools.record` took from TensorFlow."""

import gzip
import json
from functools import cache

import numpy as np

from tests.support.cases import assert_close

_ERROR_CLASSES = {"InvalidArgumentError", "LookupError", "RuntimeError", "TypeError", "ValueError"}


def write_recording(path, outcomes):
    """Each outcome has a line, so that a diff shows which changed. A `.gz` file is for those too large."""
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(json.dumps(outcomes).encode(), mtime=0))
        return
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(outcome)}" for name, outcome in outcomes.items())
    path.write_text(f"{{\n{lines}\n}}\n")


@cache
def read_recording(path):
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)


def _values(leaf):
    if hasattr(leaf, "numpy"):
        return plain(np.asarray(leaf.numpy()).tolist())
    return leaf.decode() if isinstance(leaf, bytes) else leaf


def plain(value, describe=_values, *, name_containers=False):
    """Nested results as JSON. `describe` gives what counts of a leaf: by default, its values."""

    def inner(item):
        return plain(item, describe, name_containers=name_containers)

    if isinstance(value, dict):
        pairs = [[key, inner(item)] for key, item in value.items()]
        return {"dict": pairs} if name_containers else dict(pairs)
    if isinstance(value, list | tuple):
        items = list(map(inner, value))
        return {type(value).__name__: items} if name_containers else items
    return describe(value)


def assert_same_plain(got, want, rtol):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        assert_same_plain([got[key] for key in want], list(want.values()), rtol)
    elif isinstance(want, list):
        assert isinstance(got, list), (got, want)
        for pair in zip(got, want, strict=True):
            assert_same_plain(*pair, rtol)
    elif isinstance(want, float):
        np.testing.assert_allclose(got, want, rtol=rtol, atol=1e-6)
    else:
        assert (got, type(got)) == (want, type(want)), f"{got!r} is not {want!r}"


def _values_and_type(leaf):
    if isinstance(leaf, Exception):  # Ours may be of more classes than TensorFlow's, but not of fewer.
        return {"error": sorted({cls.__name__ for cls in type(leaf).__mro__} & _ERROR_CLASSES)}
    if hasattr(leaf, "dense_shape"):
        return {"slices": typed([leaf.indices, leaf.values, leaf.dense_shape])}
    if hasattr(leaf, "numpy") or isinstance(leaf, np.ndarray | np.generic):
        array = np.asarray(leaf.numpy() if hasattr(leaf, "numpy") else leaf)
        if array.dtype.kind in "OS":
            return {"tensor": array.astype(str).tolist(), "dtype": "string"}
        return {"tensor": array.tolist(), "dtype": array.dtype.name}
    return leaf


def typed(value):
    """The plain form in which the types of tensors, containers and errors count too."""
    return plain(value, _values_and_type, name_containers=True)


def assert_same_typed(got, want):
    if isinstance(want, dict):
        assert isinstance(got, dict) and got.keys() == want.keys(), (got, want)
        if "error" in want:
            assert set(got["error"]) >= set(want["error"])
        elif want.get("dtype", "").startswith("float"):
            assert got["dtype"] == want["dtype"]
            # Second derivatives through several turns of a loop gather more rounding than one op does.
            assert_close(*(np.array(x["tensor"], x["dtype"]) for x in (got, want)), 5e-5)
        elif "tensor" in want:
            assert got == want
        else:
            assert_same_typed(*got.values(), *want.values())
    elif isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same_typed(*pair)
    else:
        assert got == want
