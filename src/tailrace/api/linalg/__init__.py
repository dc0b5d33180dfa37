"""`tr.linalg`."""

from typing import TYPE_CHECKING

from tailrace.api.arrays.creation import eye as eye
from tailrace.api.linalg.banded import banded_triangular_solve as banded_triangular_solve
from tailrace.api.linalg.banded import eigh_tridiagonal as eigh_tridiagonal
from tailrace.api.linalg.banded import tridiagonal_matmul as tridiagonal_matmul
from tailrace.api.linalg.banded import tridiagonal_solve as tridiagonal_solve
from tailrace.api.linalg.matrices import adjoint as adjoint
from tailrace.api.linalg.matrices import band_part as band_part
from tailrace.api.linalg.matrices import cross as cross
from tailrace.api.linalg.matrices import diag as diag
from tailrace.api.linalg.matrices import diag_part as diag_part
from tailrace.api.linalg.matrices import matrix_transpose as matrix_transpose
from tailrace.api.linalg.matrices import norm as norm
from tailrace.api.linalg.matrices import normalize as normalize
from tailrace.api.linalg.matrices import set_diag as set_diag
from tailrace.api.linalg.matrices import tensor_diag as tensor_diag
from tailrace.api.linalg.matrices import tensor_diag_part as tensor_diag_part
from tailrace.api.linalg.matrices import trace as trace
from tailrace.api.linalg.products import einsum as einsum
from tailrace.api.linalg.products import matmul as matmul
from tailrace.api.linalg.products import matvec as matvec
from tailrace.api.linalg.products import tensordot as tensordot
from tailrace.api.linalg.solving import cholesky as cholesky
from tailrace.api.linalg.solving import cholesky_solve as cholesky_solve
from tailrace.api.linalg.solving import det as det
from tailrace.api.linalg.solving import eig as eig
from tailrace.api.linalg.solving import eigh as eigh
from tailrace.api.linalg.solving import eigvals as eigvals
from tailrace.api.linalg.solving import eigvalsh as eigvalsh
from tailrace.api.linalg.solving import expm as expm
from tailrace.api.linalg.solving import inv as inv
from tailrace.api.linalg.solving import logdet as logdet
from tailrace.api.linalg.solving import logm as logm
from tailrace.api.linalg.solving import lstsq as lstsq
from tailrace.api.linalg.solving import lu as lu
from tailrace.api.linalg.solving import lu_matrix_inverse as lu_matrix_inverse
from tailrace.api.linalg.solving import lu_reconstruct as lu_reconstruct
from tailrace.api.linalg.solving import lu_solve as lu_solve
from tailrace.api.linalg.solving import matrix_rank as matrix_rank
from tailrace.api.linalg.solving import pinv as pinv
from tailrace.api.linalg.solving import qr as qr
from tailrace.api.linalg.solving import slogdet as slogdet
from tailrace.api.linalg.solving import solve as solve
from tailrace.api.linalg.solving import sqrtm as sqrtm
from tailrace.api.linalg.solving import svd as svd
from tailrace.api.linalg.solving import triangular_solve as triangular_solve
from tailrace.api.math.clipping import global_norm as global_norm
from tailrace.api.math.reductions import l2_normalize as l2_normalize
from tailrace.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from tailrace.api.linalg import experimental as experimental
    from tailrace.api.linalg.operators.base import LinearOperator as LinearOperator
    from tailrace.api.linalg.operators.blocks import LinearOperatorBlockDiag as LinearOperatorBlockDiag
    from tailrace.api.linalg.operators.blocks import (
        LinearOperatorBlockLowerTriangular as LinearOperatorBlockLowerTriangular,
    )
    from tailrace.api.linalg.operators.blocks import LinearOperatorKronecker as LinearOperatorKronecker
    from tailrace.api.linalg.operators.circulant import LinearOperatorCirculant as LinearOperatorCirculant
    from tailrace.api.linalg.operators.circulant import LinearOperatorCirculant2D as LinearOperatorCirculant2D
    from tailrace.api.linalg.operators.circulant import LinearOperatorCirculant3D as LinearOperatorCirculant3D
    from tailrace.api.linalg.operators.diagonal import LinearOperatorDiag as LinearOperatorDiag
    from tailrace.api.linalg.operators.diagonal import LinearOperatorIdentity as LinearOperatorIdentity
    from tailrace.api.linalg.operators.diagonal import (
        LinearOperatorScaledIdentity as LinearOperatorScaledIdentity,
    )
    from tailrace.api.linalg.operators.diagonal import LinearOperatorZeros as LinearOperatorZeros
    from tailrace.api.linalg.operators.general import LinearOperatorAdjoint as LinearOperatorAdjoint
    from tailrace.api.linalg.operators.general import LinearOperatorComposition as LinearOperatorComposition
    from tailrace.api.linalg.operators.general import LinearOperatorFullMatrix as LinearOperatorFullMatrix
    from tailrace.api.linalg.operators.general import LinearOperatorInversion as LinearOperatorInversion
    from tailrace.api.linalg.operators.general import (
        LinearOperatorLowerTriangular as LinearOperatorLowerTriangular,
    )
    from tailrace.api.linalg.operators.special import LinearOperatorHouseholder as LinearOperatorHouseholder
    from tailrace.api.linalg.operators.special import (
        LinearOperatorLowRankUpdate as LinearOperatorLowRankUpdate,
    )
    from tailrace.api.linalg.operators.special import LinearOperatorPermutation as LinearOperatorPermutation
    from tailrace.api.linalg.operators.special import LinearOperatorToeplitz as LinearOperatorToeplitz
    from tailrace.api.linalg.operators.special import LinearOperatorTridiag as LinearOperatorTridiag
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)
