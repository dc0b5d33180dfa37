"""Op declarations, one module per family. Importing the package only says where each op is."""

from tailrace.core import operators, registry
from tailrace.core.opdef import OpRole
from tailrace.core.tensor import define_operators
from tailrace.ops.catalog import FAMILIES, ROLES

for _family, _names in FAMILIES.items():
    registry.add_family(f"{__name__}.{_family}", _names.split())
for _role, _names in ROLES.items():
    registry.add_role(OpRole[_role], _names.split())
define_operators(operators.methods())  # They dispatch to these ops.
