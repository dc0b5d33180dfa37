"""Variables, and the optimizers' updates to them."""
