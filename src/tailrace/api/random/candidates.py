"""Samplers of a few classes to stand for all, with how often each class is expected among them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tailrace.api.random.seeds import draw
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


class AccidentalHits(NamedTuple):
    indices: Tensor
    ids: Tensor
    weights: Tensor


def _sampler(op_name: str, doc: str) -> Callable[..., Any]:
    def sample(
        true_classes: Any,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int | None = None,
        name: str | None = None,
    ) -> Any:
        counts = {"num_true": num_true, "num_sampled": num_sampled, "unique": unique, "range_max": range_max}
        return Candidates(*draw(op_name, true_classes, **counts, seed=seed, name=name))

    sample.__doc__ = doc
    return sample


uniform_candidate_sampler = _sampler("UniformCandidateSampler", "All classes are equally likely.")
log_uniform_candidate_sampler = _sampler(
    "LogUniformCandidateSampler", "For classes in order of falling frequency."
)
learned_unigram_candidate_sampler = _sampler(
    "LearnedUnigramCandidateSampler", "A class is as likely as it has been true in earlier calls."
)


def fixed_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: Any = (),
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """A class's chance follows its weight to the power `distortion`. Each line of a file ends with one."""
    counts = {"num_true": num_true, "num_sampled": num_sampled, "unique": unique, "range_max": range_max}
    weights = {"vocab_file": vocab_file, "unigrams": tuple(unigrams), "distortion": distortion}
    ids = {"num_reserved_ids": num_reserved_ids, "num_shards": num_shards, "shard": shard}
    return Candidates(
        *draw("FixedUnigramCandidateSampler", true_classes, **counts, **weights, **ids, seed=seed, name=name)
    )


def all_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Every class below `num_sampled`, once."""
    counts = {"num_true": num_true, "num_sampled": num_sampled, "unique": unique}
    return Candidates(*draw("AllCandidateSampler", true_classes, **counts, seed=seed, name=name))


def compute_accidental_hits(
    true_classes: Any,
    sampled_candidates: Any,
    num_true: int,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """What to add to which sampled logits, to rule out the classes that are true."""
    return AccidentalHits(
        *draw(
            "ComputeAccidentalHits", true_classes, sampled_candidates, num_true=num_true, seed=seed, name=name
        )
    )


name_functions(__name__)
