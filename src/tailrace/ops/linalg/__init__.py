"""Matrix products, factorisations and solvers."""
