"""`tr.nn`."""

from tailrace.api.arrays.selection import gather
from tailrace.api.math import log_softmax, sigmoid, softmax, softplus, tanh
from tailrace.api.nn.convolutions import *
from tailrace.api.nn.losses import *
from tailrace.api.nn.pools import *
from tailrace.api.wrapping import from_op

relu = from_op("Relu", "features")


def embedding_lookup(params, ids):
    return gather(params, ids)
