"""`tr.math`."""

from tailrace.api.math.elementwise import *  # noqa: F403
from tailrace.api.math.reductions import *  # noqa: F403
