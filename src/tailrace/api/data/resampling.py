"""The probabilities behind `sample_from_datasets` and `rejection_resample`."""

from typing import Any

import numpy as np

from tailrace.api.random.seeds import seed_pair
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.tensor import Operand, Tensor

ESTIMATION_BATCH = 32  # So many elements share one estimate of the classes' shares.
PRIOR_COUNT = 10  # of each class, before any has been seen
_SEED_MODULUS = 2**31 - 1


def seeds_for(seed: Any) -> tuple[Any, Any]:
    """A dataset's seed may be a tensor that a graph has yet to compute."""
    if not isinstance(seed, Operand) or seed.as_tensor().static.value is not None:
        return seed_pair(int(seed.as_tensor().static.integer() or 0) if isinstance(seed, Operand) else seed)
    first, second = seed_pair(1)[0], converted(seed.as_tensor(), dtypes.int64) % _SEED_MODULUS
    return first, second if first else raw.SelectV2(raw.Equal(second, 0), np.int64(_SEED_MODULUS), second)


def drawn_class(logits: Tensor, seeds: Tensor) -> Tensor:
    return raw.Reshape(
        raw.StatelessMultinomial(raw.Reshape(logits, [1, -1]), 1, seeds), np.zeros(0, np.int32)
    )


def as_shares(value: Any) -> Tensor:
    return converted(convert_to_tensor(value), dtypes.float32)


def acceptance(initial: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """How likely each class is to pass the filter, and how likely an element is to be taken unfiltered."""
    ratios = target / (initial + np.finfo(np.float32).tiny)
    least, most = raw.Min(ratios, 0), raw.Max(ratios, 0)
    return (ratios - least) / (most - least), least


def updated_estimate(counts: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The counts with these classes added, and the shares that follow, once for each element of a batch."""
    seen = raw.OneHot(classes, raw.Size(counts), np.int64(1), np.int64(0))
    counts += raw.Sum(seen, 0)
    return counts, raw.Tile(as_shares(counts / raw.Sum(counts, 0))[None], [ESTIMATION_BATCH, 1])
