"""Whatever is wrong with a GraphDef, importing it and using the result raises only our errors."""

import random
from contextlib import suppress
from pathlib import Path

import pytest

import tailrace as tr
from tailrace.core import protos

ORIGINAL = (Path(__file__).with_name("recorded") / "first_version.pb").read_bytes()


def damaged(rng):
    graph_def = protos.GraphDef.FromString(ORIGINAL)
    for _ in range(rng.randint(1, 3)):
        node, other = rng.choice(graph_def.node), rng.choice(graph_def.node)
        match rng.randrange(5):
            case 0:
                node.op = other.op
            case 1 if node.input:
                node.input[rng.randrange(len(node.input))] = rng.choice(["{}", "^{}", "{}:1"]).format(
                    other.name
                )
            case 2 if node.input:
                node.input.pop()
            case 3 if node.attr:
                del node.attr[rng.choice(sorted(node.attr))]
            case 4 if node.attr and other.attr:
                node.attr[rng.choice(sorted(node.attr))].CopyFrom(other.attr[rng.choice(sorted(other.attr))])
    return graph_def


@pytest.mark.parametrize("seed", range(4))
def test_damaged_graphs(seed):
    """CORE-2, GRAPH-12"""
    rng = random.Random(seed)
    for _ in range(40):
        graph, graph_def = tr.Graph(), damaged(rng)
        try:
            tr.graphs.import_graph(graph, graph_def)
        except tr.errors.OpError:
            assert not graph.get_operations()
            continue
        for op in reversed(graph.get_operations()):
            with suppress(tr.errors.OpError):
                assert op.node_def.name == op.name and all(str(x.shape) for x in op.outputs)
        assert len(graph.as_graph_def().node) == len(graph_def.node)


def test_a_model_lacks_an_op_that_can_only_be_traced(tmp_path):
    module = tr.Module()
    module.step = tr.function(lambda x: tr.raw_ops.CudnnRNN(x, x, x, tr.zeros(9))[0])
    module.step.get_concrete_function(x := tr.zeros([1, 2, 2]))
    tr.saved_model.save(module, tmp_path)
    with pytest.raises(tr.errors.UnimplementedError, match="lacks: CudnnRNN"):
        tr.load(tmp_path).step(x)
