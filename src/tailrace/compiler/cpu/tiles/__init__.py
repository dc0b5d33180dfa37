"""Hand-written loops for what plain nests do badly: products, convolutions, scans and top-k."""
