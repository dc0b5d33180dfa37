"""Damaged files give one of our errors or the right answer, and nothing else."""

import random
from contextlib import suppress

import pytest

from tailrace.core.errors import DataLossError, OpError
from tailrace.formats.checkpoint import load_checkpoint
from tailrace.formats.checkpoint.table import SortedTable
from tailrace.formats.models import read_model
from tailrace.formats.tensors import decode_tensor
from tests.formats.support import as_block, copy, describe, expected, write_table

ROUNDS = 120


def mutations(data, seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        at = rng.randrange(len(data))
        changed = bytes([data[at] ^ rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])])
        yield data[:at] if rng.random() < 0.2 else data[:at] + changed + data[at + 1 :]


def count_refusals(attempt, inputs, error):
    refused = 0
    for data in inputs:
        try:
            attempt(data)
        except error:
            refused += 1
    return refused


@pytest.mark.parametrize(
    "path", ["v1/ckpt", "v2/ckpt.index", "v2/ckpt.data-00000-of-00001", "v2_sharded/ckpt.data-00001-of-00002"]
)
def test_checkpoint_is_never_silently_wrong(tmp_path, path):
    """CKPT-7"""
    name = path.split("/")[0]
    folder, file = copy(name, tmp_path), tmp_path / path

    def attempt(data):
        file.write_bytes(data)
        reader = load_checkpoint(folder / "ckpt")
        values = {key: describe(reader.read(key)) for key in reader.names()}
        assert values == expected()["checkpoints"][name]["values"]

    assert count_refusals(attempt, mutations(file.read_bytes(), path), DataLossError) > ROUNDS * 0.8


@pytest.mark.parametrize("path", ["v1/ckpt", "v1_gap/ckpt", "v2/ckpt.index", "v2_sharded/ckpt.index"])
def test_index_with_valid_checksums(tmp_path, path):
    """CKPT-7: these reach the checks that a failed checksum would hide."""
    folder, file = copy(path.split("/")[0], tmp_path), tmp_path / path

    def attempt(block):
        write_table(file, block)
        reader = load_checkpoint(folder / "ckpt")
        for name in reader.names():
            with suppress(OpError):
                assert reader.read(name).shape == reader.shape(name)

    assert count_refusals(attempt, mutations(as_block(dict(SortedTable(file).items())), path), OpError)


@pytest.mark.parametrize(
    "path", ["graph/graph.pb", "graph/graph.pbtxt", "training/model.ckpt-2.meta", "tf2/saved_model.pb"]
)
def test_model(tmp_path, path):
    """CORE-2, CORE-6"""
    copy(path.split("/")[0], tmp_path)
    file = tmp_path / path

    def attempt(data):
        file.write_bytes(data)
        for node in read_model(file).meta_graph.graph_def.node:
            if "value" in node.attr:
                decode_tensor(node.attr["value"].tensor)

    assert count_refusals(attempt, mutations(file.read_bytes(), path), OpError)
