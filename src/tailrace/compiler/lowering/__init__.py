"""From graph nodes to kernels. Each module holds the rules for one family of ops."""

from tailrace.compiler.lowering import (  # noqa: F401  (Importing them registers their rules.)
    backward,
    control,
    diagonals,
    elementwise,
    gathering,
    movement,
    neighbourhoods,
    ordering,
    products,
    random,
    recurrent,
    reductions,
    scattering,
    spectra,
    variables,
    window_gradients,
    windows,
)
