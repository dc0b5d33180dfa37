"""One API for eager and traced code."""

import numpy as np
import pytest

import tailrace as tr
from tailrace import graphs

Invalid, FailedPrecondition = tr.errors.InvalidArgumentError, tr.errors.FailedPreconditionError
X = tr.constant([[1.0, 2.0], [3.0, 4.0]])


def model(execution, inputs):
    (product,) = (
        execution.new_op("MatMul", "product").set_attr("transpose_b", True).execute([*inputs, *inputs])
    )
    (total,) = execution.new_op("AddN", "total").execute([[product, *inputs]])
    return [None, total * 2, None, product]


@pytest.mark.parametrize("use_function", [False, True])
def test_a_model_gives_the_same_either_way(use_function):
    """TRACE-1, TRACE-9"""
    execution, registered = graphs.EagerExecution(tr.eager.Context()), []
    add = execution.register_function
    execution.register_function = lambda function: registered.append(function) or add(function)
    first, total, third, product = graphs.run_model(model, execution, [X], use_function=use_function)
    expected = X.numpy() @ X.numpy().T
    assert first is third is None
    assert np.array_equal(product, expected) and np.array_equal(total, 2 * (expected + X.numpy()))
    assert [len(f.results) for f in registered] == [2] * use_function
    assert not any(f.name in execution.eager_context.functions for f in registered)


def test_tracing_then_calling():
    """TRACE-2, TRACE-5"""
    tracing, eager = graphs.TracingExecution("f"), graphs.EagerExecution(tr.eager.Context())
    x = tracing.add_parameter(tr.float32, [-1, 2])
    (y,) = tracing.new_op("MatMul", "y").set_attr("transpose_a", True).execute([x, x])
    assert (y.dtype, y.shape.as_list(), x.shape.as_list()) == (tr.float32, [2, 2], [None, 2])
    for wrong in (lambda: y.numpy(), lambda: tracing.new_op("Neg", "n").execute([X])):
        with pytest.raises(Invalid):
            wrong()
    assert eager.register_function(tracing.finalize([y, x])) == "f"
    found = eager.new_op("f").execute([X])
    assert np.array_equal(found, [X.numpy().T @ X.numpy(), X])


def test_a_traced_op_is_set_up_in_order():
    """TRACE-3"""
    tracing = graphs.TracingExecution("f")
    x = tracing.add_parameter(tr.float32)
    for wrong in [
        lambda: tracing.new_op().set_name("n"),
        lambda: tracing.new_op().execute([x]),
        lambda: tracing.new_op("Neg").set_attr("T", tr.float32),
        lambda: tracing.new_op("Neg").execute([x]),
        lambda: tracing.new_op("Neg").set_type("Neg"),
        lambda: tracing.new_op("Neg", "n").set_name("m"),
    ]:
        with pytest.raises(FailedPrecondition):
            wrong()
    assert [tracing.new_op("Neg", "n").execute([x])[0].name for _ in range(2)] == ["n:0", "n_1:0"]


def test_attributes_and_the_device_reach_the_node():
    """TRACE-4"""
    tracing = graphs.TracingExecution("f")
    values = {"string": b"a", "int": 1, "float": 0.5, "bool": True, "type": tr.int8, "shape": (None, 2)}
    values |= {"tensor": np.array(4), "func": "g"}
    values |= {f"list({kind})": [value, value] for kind, value in values.items()}
    op = tracing.new_op("LeakyRelu", "y").set_attr("alpha", 0.5).set_device("CPU:0")
    for k, (kind, value) in enumerate(values.items()):
        op.set_attr(f"_{k}", value, kind)
    (y,) = op.execute([tracing.add_parameter(tr.float32)])
    assert {kind: graphs.read_attr(y.op, f"_{k}", kind) for k, kind in enumerate(values)} == values
    node_def = tracing.finalize([y]).definition.node_def[0]
    assert (node_def.device, node_def.attr["alpha"].f, node_def.attr["_1"].i) == ("/device:CPU:0", 0.5, 1)


def test_each_kind_of_execution_refuses_what_is_the_others():
    """TRACE-6, TRACE-7"""
    eager, tracing = graphs.EagerExecution(), graphs.TracingExecution("f")
    for wrong in [
        lambda: eager.add_parameter(tr.float32),
        lambda: eager.finalize([]),
        lambda: tracing.eager_context,
        lambda: graphs.TracingExecution("f", engine="mlir"),
    ]:
        with pytest.raises(Invalid):
            wrong()
    with pytest.raises(tr.errors.UnimplementedError):
        tracing.finalize([X])


def test_output_lists():
    """TRACE-8"""
    outputs = graphs.OutputList()
    outputs.append(X)
    assert outputs[0] is X
    outputs.resize(2)
    assert outputs == [None, None]
    graphs.EagerExecution().new_op("Unpack").set_attr("num", 2).execute([X], outputs)
    assert outputs[1].numpy().tolist() == [3, 4]
    outputs.resize(1)
    with pytest.raises(Invalid, match="room"):
        graphs.EagerExecution().new_op("Unpack").set_attr("num", 2).execute([X], outputs)


def test_a_file_cannot_name_the_ops_that_only_rewrites_make(tmp_path):
    graph = tr.compat.v1.GraphDef()
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = tr.float32.as_datatype_enum
    graph.node.add(name="y", op="_Magnitude", input=["x", "x"])
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(tr.errors.UnimplementedError, match="_Magnitude"):
        tr.load(tmp_path / "graph.pb").run("y:0", {"x:0": 1.0})
