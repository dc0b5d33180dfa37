"""Write docs/api.md from the public names. With --check, only say whether it is up to date."""

import inspect
import sys
import textwrap
from pathlib import Path

import tailrace as tr

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
NAMESPACES = [
    "audio",
    "bitwise",
    "debugging",
    "image",
    "io",
    "linalg",
    "math",
    "nest",
    "nn",
    "quantization",
    "ragged",
    "random",
    "sets",
    "signal",
    "sparse",
    "strings",
]
INTRODUCTION = """\
# Functions

tailrace has these of TensorFlow's Python names, with TensorFlow's arguments, defaults, results and
gradients. A program that uses only these runs after `import tailrace as tf`. They work eagerly and inside
`tr.function`. Every [op](ops.md) is also a function in `tr.raw_ops`.
`tools/document_api.py` writes this page.

```python
import tailrace as tf

tf.random.set_seed(1)  # The numbers are TensorFlow's for this seed.
x = tf.random.normal([8, 4])
print(tf.reduce_mean(tf.nn.softmax(tf.matmul(x, x, transpose_b=True))))
```

## What differs

- Ragged tensors have TensorFlow's constructors, methods, operators and indexing. They are taken by functions
  of each element, the reductions, `softmax`, `concat`, `stack`, `tile`, `reverse`, `expand_dims`, `squeeze`,
  `where` with three arguments, `gather` along the axis after the batch's, `one_hot`, `map_fn`, embedding and
  table lookups, and `tr.strings`. Other functions, `shape` and `matmul` among them, refuse them: use
  `to_tensor` or `ragged.map_flat_values`. Rows of int32 and of int64 splits can be mixed.
- Inside a traced function, a sparse argument's `shape` has only its rank; use `shape(x)`.
- `hessians` needs known shapes. `io.RaggedFeature` takes no `partitions`.
- `str(tr.float32)` is `float32`, and tensors show as `tr.Tensor`.
- `einsum` always orders three or more operands greedily, and `vectorized_map` is a loop.
- `tensordot`, `repeat`, `linspace`, batched `gather_nd`, `signal.frame` and splitting text need known ranks
  while tracing; declare one with `ensure_shape`. `tr.image` takes a tensor of unknown rank to be one image,
  and raises an error if it is a batch.
- `saturate_cast` saturates to and from 64-bit integers, and `norm` is right for the smallest values.
  TensorFlow's overflow there, or give the root of the least normal number.
- A list of objects that have `__tf_tensor__` is converted as a list of tensors is.
- A `TensorArray` element can be read and written any number of times, whatever `clear_after_read` says.
- Convolutions and pools take channels-first data on the CPU too.
- `Assert`, the `assert_*` functions and `print` return None, also in a traced function, where they run in
  program order. In a plain graph they return an operation for a session to run.
- Random numbers come from Philox; ThreeFry is refused. `random.shuffle` has a gradient.
- `TensorShape.dims` is a tuple of integers and None, not a list of `Dimension` objects.
"""


def public_names(namespace):
    names = getattr(namespace, "__all__", None) or [name for name in dir(namespace) if name[0] != "_"]
    return sorted((name for name in names if not inspect.ismodule(getattr(namespace, name))), key=str.lower)


def section(title, namespace):
    names = textwrap.fill(", ".join(f"`{name}`" for name in public_names(namespace)), 110)
    return f"\n## {title}\n\n{names}\n"


def page():
    sections = [section(f"tr.{name}", getattr(tr, name)) for name in NAMESPACES]
    return INTRODUCTION + section("tr", tr) + "".join(sections)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page(), "utf-8")
    elif PAGE.read_text("utf-8") != page():
        sys.exit("docs/api.md is out of date; run: uv run python -m tools.document_api")
