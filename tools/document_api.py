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

tailrace has the following TensorFlow names, with the same arguments, defaults, results and gradients.
A program that uses only these runs after `import tailrace as tf`. They work eagerly and inside
`tr.function`. Every [op](ops.md) is also a function in `tr.raw_ops`.
`tools/document_api.py` generates this page.

```python
import tailrace as tf

tf.random.set_seed(1)  # The same seed produces the same numbers as in TensorFlow.
x = tf.random.normal([8, 4])
print(tf.reduce_mean(tf.nn.softmax(tf.matmul(x, x, transpose_b=True))))
```

## What differs

- [Composites](composites.md) lists the functions that accept ragged and sparse tensors.
- `hessians` needs known shapes.
- `io.RaggedFeature` does not support `partitions`.
- `str(tr.float32)` is `float32`, and tensors print as `tr.Tensor`.
- `einsum` always chooses the contraction order of three or more operands greedily.
- `vectorized_map` runs as a loop.
- `tensordot`, `repeat`, `linspace`, batched `gather_nd`, `signal.frame` and string splitting need known ranks
  while tracing; declare a rank with `ensure_shape`.
- `tr.image` treats a tensor of unknown rank as a single image, and raises an error if it is a batch.
- `saturate_cast` saturates when casting to and from 64-bit integers, where TensorFlow's overflows.
- `norm` does not clamp a tiny sum of squares. TensorFlow's rounds a nonzero sum up to the smallest normal
  number.
- A list of objects that have `__tf_tensor__` is converted like a list of tensors.
- A `TensorArray` element can be read and written any number of times, whatever `clear_after_read` says.
- Convolution and pooling accept channels-first data on the CPU.
- `Assert`, the `assert_*` functions and `print` return None, even in a traced function, where they run in
  program order. In a [`tr.Graph`](graphs.md) they return an operation for a session to run.
- Random numbers come from the Philox generator; ThreeFry is not supported.
- `random.shuffle` has a gradient.
- `TensorShape.dims` is a tuple of integers and None. It is a list of `Dimension` objects only under the
  stand-in, or after `compat.v1.disable_v2_tensorshape`.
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
