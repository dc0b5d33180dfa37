"""The modules under `tensorflow`. Each is empty at first, and looks a name up when it is first used."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from tailrace_standin import class_names, lookup

ROOT = "tensorflow"


class Namespace(ModuleType):
    """Attributes that a program sets or patches stay here, and do not reach tailrace."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [x for x in lookup.names_in(self._path) if not x.startswith("_")]
        path = f"{self._path}.{name}".lstrip(".")
        value = lookup.find(path)
        if lookup.is_namespace(value):
            value = _module(path)
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *lookup.names_in(self._path)})

    @property
    def _path(self) -> str:
        return self.__name__.partition(".")[2]


def _module(path: str) -> ModuleType:
    __import__(f"{ROOT}.{path}")
    return sys.modules[f"{ROOT}.{path}"]


class _Importer:
    """Serves `import tensorflow.a.b`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        root, _, rest = name.partition(".")
        if root != ROOT or not rest or not isinstance(sys.modules.get(ROOT), Namespace):
            return None
        try:
            value = lookup.find(rest)
        except lookup.LeftOutError as error:
            if not lookup.is_public_module(rest):
                # With its `name` set, `from a import b` would replace this message with Python's.
                raise ModuleNotFoundError(str(error)) from None
            # Libraries import such a module for a feature that few of their users reach. Its names raise.
            value = SimpleNamespace()
        except AttributeError:
            return None
        return ModuleSpec(name, self, is_package=True) if lookup.is_namespace(value) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Namespace(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def take_over() -> None:
    """Turn the module `tensorflow`, which is being imported, into the root of these."""
    root = sys.modules[ROOT]
    vars(root).pop("tailrace_standin")
    root.__class__, root.__path__ = Namespace, []
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        sys.meta_path.append(_Importer())
    class_names.rename()
    lookup.find("TensorShape").lists_dimensions = True
