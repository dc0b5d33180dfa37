"""`tr.linalg`."""

from tailrace.api.linalg.products import matmul as matmul
