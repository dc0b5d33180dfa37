"""`tr.compat.v1.initializers`."""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.api.v1 import initializers as _classes
from tailrace.api.v1 import variables as _variables
from tailrace.api.v1.initializers import he_normal, he_uniform, lecun_normal, lecun_uniform
from tailrace.api.v1.variables import tables_initializer
from tailrace.compat import fallback as _fallback

constant, ones, zeros = _classes.Constant, _classes.Ones, _classes.Zeros
glorot_normal, glorot_uniform = _classes.GlorotNormal, _classes.GlorotUniform
identity, orthogonal = _classes.Identity, _classes.Orthogonal
random_normal, random_uniform = _classes.RandomNormal, _classes.RandomUniform
truncated_normal, uniform_unit_scaling = _classes.TruncatedNormal, _classes.UniformUnitScaling
variance_scaling = _classes.VarianceScaling

global_variables = _variables.global_variables_initializer
local_variables = _variables.local_variables_initializer
variables = _variables.variables_initializer

__getattr__, __dir__ = _fallback.names(globals())
