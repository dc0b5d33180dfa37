"""The driver of graph passes, and the copier."""

import numpy as np
import pytest

from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import InternalError, InvalidArgumentError, ResourceExhaustedError
from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder
from tailrace.graph.passes.copying import cut_out, rewire
from tailrace.graph.passes.driver import Inlined, Pass, RuleSet, draft
from tailrace.graph.passes.prepare import MAX_NESTING, prepare
from tests.support.graphs import const, if_else, trace

FLOAT = dtypes.float32
T = {"T": FLOAT}
rewrite = RuleSet()


@rewrite("Square")
def square_as_product(node):
    return draft("Mul", node.inputs[0], node.inputs[0], **T)


@rewrite("Softsign")
def as_an_op_with_a_rule(node):
    return draft("Square", draft("Abs", *node.inputs, **T), **T)


@rewrite("IdentityN")
def negate_all_but_the_first(node):
    first, *rest = node.inputs
    return [first, *(draft("Neg", x, **T) for x in rest)]


@rewrite("Tanh")
def decline(node):
    return None


@rewrite("Tanh")
def as_a_function(node):
    return Inlined(trace(lambda x: raw.Square(x, name="inner"), FLOAT)[0], node.inputs)


@rewrite(OpRole.SHAPE)
def as_a_constant(node):
    return draft("Const", value=np.array(7, np.int32), dtype=dtypes.int32)


def rewritten(body, count=1):
    function = trace(body, *[FLOAT] * count)[0]
    return Pass(rewrite).run(function, function.params)


def ops(function):
    return [node.op_name for node in function.nodes]


CASES = {
    "one_for_one": (lambda x: raw.Exp(raw.Square(x)), ["Mul", "Exp"]),
    "new_nodes_meet_the_rules": (lambda x: raw.Softsign(x), ["Abs", "Mul"]),
    "equal_new_nodes_are_shared": (lambda x: raw.Square(x) - raw.Square(x), ["Mul", "Sub"]),
    "unused_outputs_go": (lambda x: raw.IdentityN([x, raw.Exp(x)])[0], []),
    "each_output_has_its_own": (lambda x: raw.IdentityN([x, raw.Exp(x)])[1], ["Exp", "Neg"]),
    "the_next_rule_is_tried": (lambda x: raw.Tanh(x), ["Mul"]),
    "by_role_and_dead_inputs_go": (lambda x: raw.Size(raw.Exp(x)), ["Const"]),
}


@pytest.mark.parametrize("name", CASES)
def test_replacements(name):
    body, expected = CASES[name]
    assert ops(rewritten(body)) == expected


def test_new_nodes_keep_the_name_and_device_and_the_original_is_unchanged():
    function = trace(lambda x: raw.Tanh(raw.Softsign(x, name="soft"), name="outer"), FLOAT)[0]
    function.nodes[0].device = "/device:CPU:1"
    nodes = Pass(rewrite).run(function, function.params).nodes
    assert [(x.name, x.device) for x in nodes] == [*[("soft", "/device:CPU:1")] * 2, ("outer/inner", "")]
    assert [node.op_name for node in in_order(function.roots)] == ["Placeholder", "Softsign", "Tanh"]


def test_effects_keep_their_order_around_a_replaced_node():
    def body(x):
        raw.Assert(x > 0.0, [x], name="first")
        square = raw.Square(x)
        raw.Assert(square > 1.0, [x], name="second")
        return square

    (second,) = rewritten(body).targets
    assert [second.name, *(node.name for node in second.control_inputs)] == ["second", "first"]


def test_rules_reach_nested_functions():
    function = rewritten(lambda x: if_else(x > 0.0, lambda y: raw.Square(y), lambda y: raw.Exp(y), [x]))
    assert list(map(ops, function.nodes[-1].functions)) == [["Mul"], ["Exp"]]


def test_any_output_of_a_stub_can_be_read():
    x = placeholder("x", FLOAT)
    square = Node("square", "Square", [Output(Node("stub", "NoSuchOp", [x], {}), 5)], T)
    product = Pass(rewrite).run(Function("f", [x], square.outputs), [x]).results[0].node
    assert [(y.node.op_name, y.slot) for y in product.inputs] == [("NoSuchOp", 5)] * 2


def test_an_error_names_the_node_once():
    x = placeholder("x", FLOAT)
    with pytest.raises(InvalidArgumentError) as caught:
        prepare("f", {x: dtypes.int32}, Node("negated", "Neg", [x], T).outputs)
    assert caught.value.places == ["node 'negated' (op Neg)"]


def test_a_long_chain_needs_no_recursion():
    y = x = placeholder("x", FLOAT)
    for _ in range(5000):
        y = Output(Node("square", "Square", [y], T), 0)
    function = Function("f", [x], [y])
    assert ops(Pass(rewrite).run(function, [x])) == ["Mul"] * 5000
    assert (
        len(rewire(function, {}, {}).nodes) == len(cut_out("f", function.nodes, [y]).function.nodes) == 5000
    )


def test_the_deepest_nesting_that_is_allowed_fits_the_stack():
    def nested(depth):
        x = placeholder("x", FLOAT)
        if not depth:
            return Function("leaf", [x], [x])
        inner = nested(depth - 1)
        attrs = {
            "Tcond": FLOAT,
            "Tin": (FLOAT,),
            "Tout": (FLOAT,),
            "then_branch": inner,
            "else_branch": inner,
        }
        return Function("branch", [x], Node("if", "If", [x, x], attrs).outputs)

    def prepared(function):
        return prepare("f", {function.params[0]: FLOAT}, function.results)

    assert ops(prepared(nested(MAX_NESTING))) == ["If"]
    with pytest.raises(ResourceExhaustedError, match="nested"):
        prepared(nested(MAX_NESTING + 1))


def test_rewiring_keeps_a_cycle():
    x, other = placeholder("x", FLOAT), placeholder("other", FLOAT)
    total = Node("total", "AddV2", (), T)
    total.inputs = [x, Output(total, 0)]
    copy = rewire(Function("f", [other], total.outputs), {x: other}, {}).results[0].node
    assert copy is not total and copy.inputs == [other, Output(copy, 0)]


def test_a_cut_out_takes_what_crosses_into_it_and_repeats_constants():
    def body(x, y):
        return raw.Mul(raw.Sub(raw.Exp(y, name="exp"), x, name="sub"), const(2, np.float32), name="mul")

    whole, graph = trace(body, FLOAT, FLOAT)
    exp, sub, mul = map(graph.node, ("exp", "sub", "mul"))
    mul.control_inputs = [exp, sub]
    part = cut_out("part", [sub, mul], mul.outputs, leading=whole.params)
    assert (part.inputs, part.after) == ([whole.params[0], *exp.outputs], [exp])
    assert ops(part.function) == ["Sub", "Const", "Mul"]
    assert part.function.nodes[-1].control_inputs == part.function.nodes[:1]
    assert set(part.function.nodes).isdisjoint(graph)


def test_equal_drafts_on_different_devices_stay_apart():
    x = placeholder("x", FLOAT)
    nodes = [Node(name, "Square", [x], T) for name in "ab"]
    nodes[0].device, nodes[1].device = "CPU:0", "CPU:1"
    copy = Pass(rewrite).run(Function("f", [x], [Output(node, 0) for node in nodes]), [x])
    assert [(y.node.name, y.node.device) for y in copy.results] == [("a", "CPU:0"), ("b", "CPU:1")]


def test_a_rule_may_not_change_a_results_type():
    wrong = RuleSet()
    wrong("Square")(lambda node: draft("Cast", *node.inputs, SrcT=FLOAT, DstT=dtypes.int32))
    function = trace(lambda x: raw.Square(x), FLOAT)[0]
    with pytest.raises(InternalError, match="int32"):
        Pass(wrong).run(function, function.params)
