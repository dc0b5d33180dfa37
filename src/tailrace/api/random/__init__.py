"""`tr.random`."""

from tailrace.api.random.seeds import set_seed
from tailrace.api.random.stateful import categorical, normal, shuffle, truncated_normal, uniform
