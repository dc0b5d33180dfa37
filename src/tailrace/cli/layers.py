"""The layer that a node belongs to, as the model's author would name it."""

import re

# Scopes that TensorFlow adds around a call, and those of its own functions that expand to several ops.
_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
_EXPANSION = re.compile(
    r"(Tensordot|einsum|moments|batchnorm|Gelu|embedding_lookup|resize|convolution)(_\d+)?"
)


def layer_of(node_name: str) -> str:
    """`StatefulPartitionedCall/net/dense_1/Tensordot/MatMul` is in `net/dense_1`. One in none is its own."""
    *scopes, own = node_name.split("/")
    scopes = [scope for scope in scopes if not _CALL.fullmatch(scope)]
    while len(scopes) > 1 and _EXPANSION.fullmatch(scopes[-1]):
        scopes.pop()
    return "/".join(scopes) or own
