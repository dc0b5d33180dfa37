"""`tr.saved_model.Asset`: a file that is copied into a SavedModel."""

import os
from typing import Any

from tailrace.api.state.trackable import Trackable
from tailrace.core import dtypes
from tailrace.core.opdef import as_array
from tailrace.core.paths.urls import Url
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Operand, Tensor
from tailrace.formats import files


class AssetPath(Tensor):
    """Its value is hidden from traces, which therefore capture it and never hold it as a constant."""

    __slots__ = ()

    @property
    def static(self) -> Static:
        return Static(dtypes.string, ())


class Asset(Trackable, Operand):
    """In an op it stands for the file's path, which in a loaded model is that of the model's own copy."""

    dtype = dtypes.string

    def __init__(self, path: Any) -> None:
        name = os.fsencode(path.numpy() if isinstance(path, Operand) else path)
        self.file = files.as_path(path if isinstance(path, Url) else os.fsdecode(name) or ".")
        # A loaded model's sandbox has the credentials, which its ops are not to see.
        self.asset_path = AssetPath(
            as_array(os.fsencode(path.bare) if isinstance(path, Url) else name), dtypes.string
        )

    def as_tensor(self) -> Tensor:
        return self.asset_path

    @property
    def dims(self) -> Shape:
        return ()

    def __repr__(self) -> str:
        return f"<Asset {str(self.file)!r}>"
