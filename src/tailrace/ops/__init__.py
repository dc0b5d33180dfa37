"""Op declarations, one module per family. Importing the package only says where each op is."""

from collections.abc import Callable
from typing import Any, TypeVar

from tailrace.core import operators, registry
from tailrace.core.opdef import OpRole
from tailrace.core.tensor import define_operators
from tailrace.ops.catalog import FAMILIES, ROLES

_Class = TypeVar("_Class", bound=type)

for _family, _names in FAMILIES.items():
    registry.add_family(f"{__name__}.{_family}", _names.split())
for _role, _names in ROLES.items():
    registry.add_role(OpRole[_role], _names.split())
define_operators(operators.methods())  # They dispatch to these ops.


def also_op(name: str, signature: str, /, **attrs: Any) -> Callable[[_Class], _Class]:
    """Declare a further op with all the parts of a class, such as another version of it."""

    def register(cls: _Class) -> _Class:
        registry.op(signature, **attrs)(type(name, (cls,), {}))
        return cls

    return register
