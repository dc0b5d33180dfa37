"""`tr.random`."""

from tailrace.api.random import experimental as experimental
from tailrace.api.random.candidates import all_candidate_sampler as all_candidate_sampler
from tailrace.api.random.candidates import fixed_unigram_candidate_sampler as fixed_unigram_candidate_sampler
from tailrace.api.random.candidates import (
    learned_unigram_candidate_sampler as learned_unigram_candidate_sampler,
)
from tailrace.api.random.candidates import log_uniform_candidate_sampler as log_uniform_candidate_sampler
from tailrace.api.random.candidates import uniform_candidate_sampler as uniform_candidate_sampler
from tailrace.api.random.generator import Generator as Generator
from tailrace.api.random.generator import create_rng_state as create_rng_state
from tailrace.api.random.generator import get_global_generator as get_global_generator
from tailrace.api.random.generator import set_global_generator as set_global_generator
from tailrace.api.random.parameterized import gamma as gamma
from tailrace.api.random.parameterized import poisson as poisson
from tailrace.api.random.parameterized import stateless_binomial as stateless_binomial
from tailrace.api.random.parameterized import stateless_gamma as stateless_gamma
from tailrace.api.random.parameterized import (
    stateless_parameterized_truncated_normal as stateless_parameterized_truncated_normal,
)
from tailrace.api.random.parameterized import stateless_poisson as stateless_poisson
from tailrace.api.random.seeds import set_seed as set_seed
from tailrace.api.random.stateful import categorical as categorical
from tailrace.api.random.stateful import normal as normal
from tailrace.api.random.stateful import shuffle as shuffle
from tailrace.api.random.stateful import truncated_normal as truncated_normal
from tailrace.api.random.stateful import uniform as uniform
from tailrace.api.random.stateless import Algorithm as Algorithm
from tailrace.api.random.stateless import fold_in as fold_in
from tailrace.api.random.stateless import split as split
from tailrace.api.random.stateless import stateless_categorical as stateless_categorical
from tailrace.api.random.stateless import stateless_normal as stateless_normal
from tailrace.api.random.stateless import stateless_truncated_normal as stateless_truncated_normal
from tailrace.api.random.stateless import stateless_uniform as stateless_uniform
