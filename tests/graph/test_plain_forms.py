"""`tr.graphs`: building, importing and running graphs as TensorFlow's C API does."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import tailrace as tr
from tailrace import graphs
from tailrace.compat import v1

Invalid, NotFound = tr.errors.InvalidArgumentError, tr.errors.NotFoundError


def build(graph, op, name, *inputs, **attrs):
    builder = graphs.NodeBuilder(graph, op, name)
    for x in inputs:
        (builder.add_input_list if isinstance(x, list) else builder.add_input)(x)
    for key, value in attrs.items():
        builder.set_attr(key, value)
    return builder


@contextmanager
def refused(graph, error=Invalid, match=None):
    before = graph.as_graph_def()
    with pytest.raises(error, match=match):
        yield
    assert graph.as_graph_def() == before


def run(graph, fetches, **feeds):
    return [x.tolist() for x in graphs.Session(graph).run([getattr(x, "name", x) for x in fetches], feeds)]


@pytest.fixture
def graph():
    graph = tr.Graph()
    build(graph, "Placeholder", "feed", dtype=tr.int32).finish()
    build(graph, "Const", "three", value=np.int32(3), dtype=tr.int32).finish()
    build(graph, "AddN", "add", ["feed:0", "three:0"]).finish()
    build(graph, "Neg", "neg", "add:0").set_device("/cpu:0").add_control_input("three").finish()
    return graph


BAD_NODES = {
    "unknown_op": lambda g: build(g, "Frobnicate", "n"),
    "duplicate_name": lambda g: build(g, "NoOp", "feed"),
    "missing_attr": lambda g: build(g, "Placeholder", "n"),
    "unknown_attr": lambda g: build(g, "NoOp", "n", mode=1),
    "wrong_kind": lambda g: build(g, "Placeholder", "n", dtype=1.5),
    "input_index": lambda g: build(g, "Neg", "n", (g.get_operation_by_name("feed"), 1)),
    "input_count": lambda g: build(g, "AddV2", "n", "feed:0"),
    "list_for_tensor": lambda g: build(g, "Neg", "n", ["feed:0"]),
    "dtype": lambda g: build(g, "Neg", "n", "feed:0", T=tr.float32),
    "shape": lambda g: build(g, "MatMul", "n", "three:0", "three:0"),
    "device": lambda g: build(g, "NoOp", "n").set_device("/cpu:x"),
    "class": lambda g: build(g, "NoOp", "n", _class="loc:@feed"),
}


@pytest.mark.parametrize("name", BAD_NODES)
def test_finishing_validates(graph, name):
    """GRAPH-1, GRAPH-2, GRAPH-8"""
    builder = BAD_NODES[name](graph)
    with refused(graph):
        builder.finish()


def test_nodes_describe_themselves(graph):
    """GRAPH-3"""
    _, three, add, neg = graph.get_operations()
    assert (neg.name, neg.type, neg.device, neg.inputs) == ("neg", "Neg", "/cpu:0", tuple(add.outputs))
    assert [x.dtype for x in add.inputs] == [tr.int32] * 2 and three.outputs[0].consumers() == [add]
    assert (neg.control_inputs, three.control_outputs, neg.control_outputs) == ([three], [neg], [])
    assert (graphs.input_length(add, "inputs"), graphs.output_length(add, "sum")) == (2, 1)
    later = build(graph, "Neg", "later", "three:0").finish()
    assert three.outputs[0].consumers() == [add, later] and graph.find_operation("absent") is None
    with refused(graph):
        graphs.input_length(add, "absent")


@pytest.mark.parametrize(
    ("kind", "value", "list_size", "total_size"),
    [
        ("string", b"a\0b", -1, 3),
        ("list(string)", [b"ab", b"c"], 2, 3),
        ("int", 2**40, -1, -1),
        ("list(int)", [], 0, -1),
        ("list(float)", [0.5], 1, -1),
        ("bool", False, -1, -1),
        ("list(type)", [tr.int8, tr.string], 2, -1),
        ("shape", None, -1, -1),
        ("shape", (None, 2), -1, 2),
        ("list(shape)", [(1, 2), (3,)], 2, 3),
        ("tensor", np.array(7), -1, -1),
        ("func", "f", -1, -1),
    ],
)
def test_attributes_read_back(graph, kind, value, list_size, total_size):
    """GRAPH-4"""
    op = build(graph, "NoOp", "n").set_attr("_v", value, kind).finish()
    item = kind.removeprefix("list(").removesuffix(")")
    assert graphs.attr_metadata(op, "_v") == (item, item != kind, list_size, total_size)
    assert graphs.read_attr(op, "_v", kind) == value
    with refused(graph):
        graphs.read_attr(op, "_v", "float")
    with refused(graph, NotFound):
        graphs.attr_metadata(op, "absent")


def test_shapes_are_inferred_and_merged(graph):
    """GRAPH-5, GRAPH-6"""
    feed = graph.get_tensor_by_name("feed:0")
    assert (graphs.rank(feed), graphs.rank(graph.get_tensor_by_name("three:0"))) == (-1, 0)
    feed.set_shape([2, -1])
    feed.set_shape([-1, -1])
    assert graphs.dimensions(build(graph, "Neg", "n", feed).finish().outputs[0], 2) == [2, -1]
    graphs.import_graph(other := tr.Graph(), graph.as_graph_def())
    assert graphs.dimensions(other.get_tensor_by_name("n:0"), 2) == [2, -1]
    for wrong in (lambda: feed.set_shape([3, 1]), lambda: graphs.dimensions(feed, 1)):
        with refused(graph):
            wrong()


def test_colocation(graph):
    """GRAPH-7, GRAPH-8"""
    feed, three, add, _ = graph.get_operations()

    def colocated(name):
        return build(graph, "NoOp", name).colocate_with(three).colocate_with(feed).colocate_with(three)

    assert colocated("a").finish().get_attr("_class") == [b"loc:@feed", b"loc:@three"]
    replaced = colocated("b").set_attr("_class", ["loc:@neg"]).colocate_with(add).finish()
    assert replaced.get_attr("_class") == [b"loc:@add", b"loc:@neg"]
    assert "_class" not in colocated("c").set_attr("_class", []).finish().node_def.attr


def test_export_then_import_changes_nothing(graph):
    """GRAPH-9"""
    graphs.add_function(graph, graphs.to_function(graph, "f", ["feed:0"], ["neg:0"]))
    with graph.as_default():
        feed = graph.get_tensor_by_name("feed:0")
        y = tr.while_loop(lambda x: x < 9, lambda x: tr.cond(x > 2, lambda: x * 2, lambda: x + 1), [feed])[0]
    graph_def = graph.as_graph_def()
    graph_def.versions.bad_consumers.append(5)
    other = tr.Graph()
    assert graphs.import_graph(other, b"") == ([], [], []) and not other.get_operations()
    graphs.import_graph(other, graph_def.SerializeToString())
    again = other.as_graph_def()
    assert (again.node, again.versions) == (graph_def.node, graph_def.versions)
    assert {f.signature.name: f for f in again.library.function} == {
        f.signature.name: f for f in graph_def.library.function
    }
    assert run(other, [y], feed=1) == [12]


def test_import_options_and_results(graph):
    """GRAPH-10, GRAPH-11"""
    graph_def = graph.as_graph_def()
    feed, three, add, neg = graph.get_operations()
    options = graphs.ImportOptions(
        "in",
        default_device="/cpu:1",
        input_map={"feed": neg.outputs[0], "absent:1": neg.outputs[0], "neg:0": feed.outputs[0]},
        control_map={"three": add},
        control_dependencies=[three],
        return_tensors=["feed:0", "add:0"],
        return_operations=["three", "neg"],
    )
    tensors, (constant, last), unused = graphs.import_graph(graph, graph_def, options)
    assert [x.name for x in tensors] == ["neg:0", "in/add:0"] and unused == ["absent:1"]
    assert (constant.device, last.device) == ("/cpu:1", "/cpu:0")
    assert (constant.control_inputs, last.control_inputs) == ([three], [add])
    for options, name in [
        (graphs.ImportOptions(uniquify_names=True), "neg_1"),
        (graphs.ImportOptions("in", uniquify_prefix=True), "in_1/neg"),
    ]:
        options.return_operations = ["neg"]
        (op,) = graphs.import_graph(graph, graph_def, options).operations
        assert op.name == name and op.inputs[0].name == name.replace("neg", "add") + ":0"


def test_a_failed_import_changes_nothing(graph):
    """GRAPH-12"""
    good, new, unknown = (graph.as_graph_def() for _ in range(3))
    good.library.function.append(graphs.to_function(graph, "f", ["feed:0"], ["neg:0"]).definition)
    new.versions.min_consumer = 10**6
    unknown.node.add(name="odd", op="Frobnicate")
    for graph_def, options, error in [
        (good, graphs.ImportOptions(), Invalid),
        (good, graphs.ImportOptions("in", return_tensors=["absent:0"]), Invalid),
        (new, graphs.ImportOptions("in"), Invalid),
        (b"\xff", graphs.ImportOptions("in"), Invalid),
        (unknown, graphs.ImportOptions("in"), NotFound),
    ]:
        with refused(graph, error):
            graphs.import_graph(graph, graph_def, options)


def test_constants_are_evaluated(graph):
    """GRAPH-13"""
    with graph.as_default():
        large = tr.reduce_sum(tr.ones([100, 100], tr.int32) * graph.get_tensor_by_name("three:0"))
        varying = [
            graph.get_tensor_by_name("neg:0"),
            tr.random.uniform([]),
            v1.placeholder_with_default(1, []),
        ]
    assert graphs.evaluate_constant(large) == 30000
    assert [graphs.evaluate_constant(x) for x in varying] == [None] * 3


def counting_loop(graph, inputs, name, step):
    """Applies `step` to the second variable, as many times as the first says."""
    loop = graphs.WhileBuilder(graph, inputs, name)
    with loop.cond_graph.as_default():
        loop.cond_output = tr.greater(loop.cond_inputs[0], 0, name="more")
    with loop.body_graph.as_default():
        count, value = loop.body_inputs
        loop.body_outputs = [tr.subtract(count, 1, name="fewer"), step(value)]
    return loop


def test_loops_nest_and_sit_in_functions(graph):
    """GRAPH-14"""

    def doubled_twice(x):
        return counting_loop(x.graph, [tr.constant(2), x], "inner", lambda y: y * 2).finish()[1]

    _, y = counting_loop(graph, ["feed:0", "three:0"], "loop", doubled_twice).finish()
    assert run(graph, [y], feed=2) == [48] and run(graph, [y], feed=0) == [3]
    assert all(map(graph.find_operation, ["loop/cond/more", "loop/body/fewer", "loop/body/inner/body/fewer"]))
    function = graphs.to_function(graph, "f", ["feed:0"], [y])
    assert function(1)[0].numpy() == 12
    graphs.add_function(other := tr.Graph(), function)
    build(other, "Placeholder", "x", dtype=tr.int32).finish()
    assert run(other, build(other, "f", "call", "x:0").finish().outputs, x=3) == [192]


def test_a_built_loop_has_a_gradient(graph):
    (x,) = build(graph, "Placeholder", "x", dtype=tr.float32).finish().outputs
    _, y = counting_loop(graph, ["feed:0", x], "loop", lambda y: y * y).finish()
    assert run(graph, graphs.add_gradients(graph, [y], [x]), feed=2, x=2) == [32]


def test_bad_loops_leave_no_trace(graph):
    """GRAPH-15"""
    with refused(graph):
        graphs.WhileBuilder(graph, [])
    neg = graph.get_tensor_by_name("neg:0")
    for field, value in [
        ("name", None),
        ("cond_output", None),
        ("cond_output", neg),
        ("body_outputs", [None] * 2),
        ("body_outputs", [neg] * 2),
    ]:
        with refused(graph), counting_loop(graph, ["feed:0", "three:0"], "loop", tr.negative) as loop:
            setattr(loop, field, value)
            loop.finish()
    with refused(graph, match="dtypes"):
        counting_loop(graph, ["feed:0", "three:0"], "loop", lambda x: x > 0).finish()
    with refused(graph, tr.errors.FailedPreconditionError):
        loop = counting_loop(graph, ["feed:0", "three:0"], "loop", tr.negative)
        loop.abort()
        loop.finish()
    counting_loop(graph, ["feed:0", "three:0"], "loop", tr.negative).finish()
    assert graph.find_operation("loop/cond/more")


def test_gradients():
    """GRAPH-16, GRAPH-17"""
    with tr.Graph().as_default() as graph:
        x, unused, ten = tr.constant(3.0), tr.constant(1.0), tr.constant(10.0)
        ys, underived = [x * x, x * 2], tr.raw_ops.Bincount(arr=[0], size=1, weights=x[None])
    found = [graphs.add_gradients(graph, ys, [x], dys)[0] for dys in (None, [ten, unused])]
    assert [dx.name.split("/")[0] for dx in found] == ["gradients", "gradients_1"]
    assert run(graph, found) == [8, 62]
    assert graphs.add_gradients(graph, ys, [x], prefix="own")[0].name.startswith("own/")
    for sources, prefix in [([x], "own"), ([x], "gradients_1"), ([unused], None)]:
        with refused(graph):
            graphs.add_gradients(graph, ys, sources, prefix=prefix)
    with pytest.raises(NotFound, match="no gradient"):
        graphs.add_gradients(graph, [underived], [x])


def test_gradients_pass_through_tensor_arrays():
    """GRAPH-16"""
    ops = tr.raw_ops
    with tr.Graph().as_default() as graph:
        x = tr.compat.v1.placeholder(tr.float32, [3], "x")
        handle, flow = ops.TensorArrayV3(size=2, dtype=tr.float32, clear_after_read=False)
        flow = ops.TensorArraySplitV3(handle=handle, value=x * x, lengths=[1, 2], flow_in=flow)
        held = {"handle": handle, "flow_in": flow, "dtype": tr.float32}
        y = ops.TensorArrayConcatV3(**held)[0] * ops.TensorArrayReadV3(index=0, **held)
    found = run(graph, [y, *graphs.add_gradients(graph, [y], [x])], x=[1, 2, 3])
    assert found == [[1, 4, 9], [30, 4, 6]]


def test_variables_persist_across_concurrent_runs():
    """RUN-5"""
    with tr.Graph().as_default() as graph:
        count = tr.Variable(0)
        step = count.assign_add(1, read_value=False)
    session = graphs.Session(graph)
    session.run([], targets=[count.initializer.name])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: session.run([], targets=[step.name]), range(200)))
    assert session.run([count.graph_element.name]) == [200]


def test_feeds_may_be_let_through_unchecked(graph):
    """RUN-3"""
    build(graph, "Placeholder", "pair", dtype=tr.int32, shape=[2]).finish()
    assert graphs.Session(graph, check_shapes=False).run(["pair"], {"pair": 1}) == [1]
    with refused(graph):
        run(graph, ["pair"], pair=1)


def test_devices_must_exist_and_agree(graph):
    """RUN-6"""
    neg = graph.get_operation_by_name("neg")
    build(graph, "Neg", "absent", "three:0").set_device("/gpu:0").finish()
    build(graph, "Neg", "apart", "three:0").set_device("/cpu:1").colocate_with(neg).finish()
    strict, soft = (v1.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=x) for x in (False, True))
    for name in ("absent", "apart"):
        with refused(graph, match="allow_soft_placement"):
            graphs.Session(graph, strict).run([name])
        assert graphs.Session(graph, soft.SerializeToString()).run([name]) == [-3]


def test_closing(graph):
    """RUN-7"""
    session = graphs.Session(graph)
    with refused(graph, NotFound):
        session.run([], targets=["absent"])
    assert session.run(["three"]) == [3]
    session.close()
    session.close()
    with refused(graph, tr.errors.CancelledError):
        session.run(["three"])


def test_partial_runs():
    """RUN-8"""
    with tr.Graph().as_default() as graph:
        a, b = (v1.placeholder(tr.int32, [], name) for name in "ab")
        total = tr.Variable(0)
        first = tr.identity(total.assign_add(a), "first")
        tr.multiply(first, b, "second")
        bonus = total.assign_add(100, read_value=False)
    session = graphs.Session(graph)
    session.run([], targets=[total.initializer.name])
    partial = session.partial_run(["a", "b"], ["first", "second"], [bonus.name])
    assert partial.run(["first"], {"a": 2}) == [2]
    for fetches, feeds in [
        (["second"], {}),
        (["first"], {}),
        (["a"], {}),
        ([], {"a": 1}),
        ([], {"first": 1}),
    ]:
        with refused(graph):
            partial.run(fetches, feeds)
    assert partial.run(["second"], {"b": 5}) == [10] and session.run([total.graph_element.name]) == [102]
    with refused(graph, match="finished"):
        partial.run(["second"])


def call(function, *arguments):
    return [x.numpy().tolist() for x in function(*arguments)]


def test_the_body_of_a_function(graph):
    """FUNC-1, FUNC-2"""
    whole = graphs.to_function(graph, "f", ["feed:0"], ["neg:0", "feed:0", "neg:0"])
    assert call(whole, 1) == [-4, 1, -4] and len(whole.definition.node_def) == 3
    assert call(graphs.to_function(graph, "f", [], ["three:0"], body=["three"])) == [3]
    assert call(graphs.to_function(graph, "f", ["add:0"], ["add:0"], body=[]), 5) == [5]
    assert call(graphs.to_function(graph, "f", ["feed:0"], []), 5) == []
    build(graph, "Unique", "unique", "feed:0").finish()
    with refused(graph, match="other outputs"):
        graphs.to_function(graph, "f", ["unique:1"], ["unique:1"])


def test_the_names_in_a_function(graph):
    """FUNC-3"""
    for name in ("Feed", "a/B.c", "FEED"):
        build(graph, "Placeholder", name, dtype=tr.int32).finish()
    definition = graphs.to_function(
        graph, "f", ["feed:0", "Feed:0", "a/B.c:0", "FEED:0"], ["add:0"]
    ).definition
    assert [x.name for x in definition.signature.input_arg] == ["feed", "feed_0", "a_b_c", "feed_1"]
    assert dict(definition.ret) == {"add": "add_0:sum:0"}
    assert list(definition.node_def[1].input) == ["feed", "three:output:0"]


def test_bad_functions(graph):
    """FUNC-4, FUNC-5"""
    build(graph, "VariableV2", "ref", dtype=tr.int32, shape=[]).finish()
    for inputs, outputs, options in [
        (["feed:0", "feed:0"], ["add:0"], {}),
        (["feed:0"], ["add:0", "neg:0"], {"output_names": ["y", "y"]}),
        ([None], ["add:0"], {}),
        (["feed:0"], [(None, 0)], {}),
        (["ref:0"], ["add:0"], {}),
        (["feed:0"], ["ref:0"], {}),
        (["feed:0"], ["add:0"], {"body": ["add"]}),
        (["add:0"], ["neg:0"], {"body": ["neg"]}),
        (["feed:0"], ["neg:0"], {"body": ["three", "add"]}),
    ]:
        with refused(graph):
            graphs.to_function(graph, "f", inputs, outputs, **options)
    with refused(graph, tr.errors.OutOfRangeError):
        graphs.to_function(graph, "f", ["feed:0"], [(graph.get_operation_by_name("add"), 1)])
    assert call(graphs.to_function(graph, "f", ["add:0", "three:0"], ["neg:0"], body=["neg"]), 1, 2) == [-1]


def test_control_outputs_and_state(graph):
    """FUNC-6"""
    assert not graphs.to_function(graph, "f", ["feed:0"], ["add:0"]).definition.signature.is_stateful
    with graph.as_default():
        check = tr.raw_ops.Assert(condition=graph.get_tensor_by_name("feed:0") > 0, data=["low"])
    function = graphs.to_function(graph, "f", ["feed:0"], ["add:0"], control_outputs=[check])
    assert function.definition.signature.is_stateful and call(function, 1) == [4]
    with refused(graph, match="low"):
        function(-1)


def test_attribute_parameters():
    """FUNC-6"""
    graph = tr.Graph()
    build(graph, "Placeholder", "x", dtype=tr.float32).finish()
    build(graph, "LeakyRelu", "y", "x:0", alpha=graphs.AttrParameter("slope")).finish()
    function = graphs.to_function(graph, "leaky", ["x:0"], ["y:0"])
    assert [(x.name, x.type) for x in function.definition.signature.attr] == [("slope", "float")]
    assert function(-2.0, slope=0.25)[0].numpy() == -0.5
    graphs.add_function(graph, function)
    calls = [build(graph, "leaky", f"call{k}", "x:0", slope=k).finish().outputs[0] for k in (2, 3)]
    graphs.import_graph(other := tr.Graph(), graph.as_graph_def())
    assert run(other, calls, x=-1) == [-2, -3]
    with refused(graph, match="slope"):
        build(graph, "leaky", "call", "x:0").finish()


def test_hashes_descriptions_and_attributes(graph):
    """FUNC-7"""
    first, same, other = (
        graphs.to_function(graph, "f", ["feed:0"], [y], append_hash=True, description="adds")
        for y in ("add:0", "add:0", "neg:0")
    )
    assert first.name == same.name != other.name and first.name.startswith("f_")
    first.set_attr("_noinline", True)
    again = graphs.FunctionDefinition.from_bytes(first.serialize())
    assert (again.description, again.attr_value("_noinline").b, call(again, 1)) == ("adds", True, [4])
    with refused(graph):
        again.attr_value("absent")


def test_the_library(graph):
    """FUNC-8, FUNC-9"""
    f, clash, g, h = (
        graphs.to_function(graph, name, ["feed:0"], [y])
        for name, y in [("f", "add:0"), ("f", "neg:0"), ("g", "neg:0"), ("h", "add:0")]
    )
    for gradient in (None, g, g, None):
        graphs.add_function(graph, f, gradient)
    assert list(graph.library) == ["f", "g"] and len(graph.as_graph_def().library.gradient) == 1
    for function, gradient in [(clash, None), (f, h)]:
        with refused(graph):
            graphs.add_function(graph, function, gradient)
    graph.library.remove("f")
    assert len(graph.library) == 1
    with refused(graph):
        graph.library.remove("f")


def test_the_gradient_that_a_function_is_given_is_used():
    spec = tr.TensorSpec([])
    forward = tr.function(lambda x: x * x).get_concrete_function(spec)
    backward = tr.function(lambda x, dy: dy * x * 100).get_concrete_function(spec, spec)
    name = graphs.add_function(graph := tr.Graph(), forward, backward)
    build(graph, "Placeholder", "x", dtype=tr.float32).finish()
    ys = build(graph, name, "call", "x:0").finish().outputs
    assert run(graph, [*ys, *graphs.add_gradients(graph, ys, ["x:0"])], x=3) == [9, 300]
