"""`tr.compat.v2` is `tailrace` itself. This module lets `import tailrace.compat.v2 as tf` say so."""

import sys

import tailrace

sys.modules[__name__] = tailrace
