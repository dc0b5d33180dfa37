"""`tr.random.experimental`."""

from tailrace.api.random.generator import Generator as Generator
from tailrace.api.random.generator import create_rng_state as create_rng_state
from tailrace.api.random.generator import get_global_generator as get_global_generator
from tailrace.api.random.generator import set_global_generator as set_global_generator
from tailrace.api.random.stateless import Algorithm as Algorithm
from tailrace.api.random.stateless import fold_in, split
from tailrace.api.random.stateless import index_shuffle as index_shuffle
from tailrace.api.random.stateless import stateless_shuffle as stateless_shuffle

stateless_fold_in, stateless_split = fold_in, split
