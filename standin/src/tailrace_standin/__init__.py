"""TensorFlow's module paths, leading to tailrace.

Every Python process imports this module as it starts, through `tailrace_standin.pth`, so it does very little.
"""

import os
import sys


class _HiddenWarning:
    """An import hook that finds nothing."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "tensorflow" and self in sys.meta_path:
            import warnings

            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            warnings.warn(
                "Both TensorFlow and tailrace's stand-in for it are installed, and `import tensorflow` gives "
                "TensorFlow. To use tailrace, uninstall TensorFlow's distribution, such as tensorflow-cpu. "
                "To keep TensorFlow, run `pip uninstall tensorflow`, which removes only the stand-in.",
                RuntimeWarning,
                stacklevel=2,
            )


def warn_if_hidden() -> None:
    """If TensorFlow's package lies beside the stand-in, say so when it is imported."""
    beside = os.path.dirname(os.path.dirname(__file__))
    is_hidden = os.path.exists(os.path.join(beside, "tensorflow", "__init__.py"))
    if is_hidden and not any(isinstance(finder, _HiddenWarning) for finder in sys.meta_path):
        sys.meta_path.insert(0, _HiddenWarning())
