"""How specs are written to files, which the package `saving` knows."""

from types import ModuleType

from tailrace.core.providers import Provided

spec_codec = Provided[ModuleType]()  # It has `encode` and `decode`.
