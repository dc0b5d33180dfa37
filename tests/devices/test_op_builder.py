"""Ops that are built step by step, and functions that are registered by name."""

import numpy as np
import pytest
from google.protobuf import text_format

import tailrace as tr
from tailrace.api.eager import AttrBuilder, Op
from tailrace.core import protos
from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tests.devices.support import CPU, MATRIX, SQUARED


def matmul(*arguments, **options):
    return Op("MatMul", *arguments, **options).add_input(MATRIX).add_input(MATRIX)


def values(op, **options):
    return [x.numpy().tolist() for x in op.execute(**options)]


def definition(name="square", op="MatMul", output="product", inputs='["a", "a"]'):
    text = f"""
        signature {{ name: "{name}" input_arg {{ name: "a" type: DT_FLOAT }}
                     output_arg {{ name: "m" type: DT_FLOAT }} }}
        node_def {{ name: "n" op: "{op}" input: {inputs} attr {{ key: "T" value {{ type: DT_FLOAT }} }} }}
        ret {{ key: "m" value: "n:{output}:0" }}"""
    return text_format.Parse(text, protos.FunctionDef()).SerializeToString()


def test_an_unknown_name():
    """EAGER-8"""
    with pytest.raises(NotFoundError):
        Op("NoSuchOp")


def test_devices(context):
    """EAGER-9"""
    op = matmul(context)
    with pytest.raises(InvalidArgumentError):
        op.device = "/job:a/nonsense"
    op.device = "GPU:0"
    with pytest.raises(InvalidArgumentError, match="GPU:0"):
        op.execute()
    context.soft_placement = True
    assert matmul(context, "GPU:0").execute()[0].device == f"{CPU}0"


def test_inputs_imply_attributes():
    """EAGER-11"""
    assert dict(Op("Min").add_input(MATRIX).add_input(0).attrs) == {"T": tr.float32, "Tidx": tr.int32}
    concat = Op("ConcatV2").add_input_list([[1], [2], [3]]).add_input(np.int64(0))
    assert dict(concat.attrs) == {"N": 3, "T": tr.int32, "Tidx": tr.int64}
    assert values(concat) == [[1, 2, 3]]
    assert Op("IdentityN").add_input_list([1.0, "a"]).attrs["T"] == (tr.float32, tr.string)
    with pytest.raises(InvalidArgumentError):
        Op("Neg").add_input_list([1.0])


def test_list_members_added_singly():
    """EAGER-12"""

    def concat():
        return Op("ConcatV2").add_input([1]).add_input([2]).add_input(0)

    assert not concat().attrs
    with pytest.raises(NotFoundError):
        concat().execute()
    assert values(concat().set_attr("N", 2).set_attr("T", tr.int32)) == [[1, 2]]


@pytest.mark.parametrize(
    "inputs", [[], [MATRIX], [MATRIX] * 3, [MATRIX, [[1], [2]]], [[["a"]]] * 2, [MATRIX, [[1.0]]]]
)
def test_inputs_that_do_not_suit(inputs):
    """EAGER-13"""
    op = Op("MatMul")
    for x in inputs:
        op.add_input(tr.constant(x))
    with pytest.raises(InvalidArgumentError, match="MatMul"):
        op.execute()


def test_unset_and_undeclared_attributes():
    """EAGER-14"""
    assert values(matmul().set_attr("unheard_of", [1, 2]).set_attr("_context", "x")) == [SQUARED]
    with pytest.raises(NotFoundError, match="DstT"):
        Op("Cast").add_input(1.0).execute()


def test_every_kind_of_attribute():
    """EAGER-15 and EAGER-22: each also passes through its serialized form."""
    array, text = np.int64([1, 2]), bytearray(b"a\0\xff")
    items = {"string": text, "int": 3, "float": 0.5, "bool": True, "type": tr.int8}
    items |= {"shape": [2, None], "tensor": array, "func": "f"}
    op, lists = Op("NoOp").set_attr("no_rank", None, "shape"), []
    for kind, item in items.items():
        lists.append([item, item])
        op.set_attr(kind, item, kind).set_attr(f"{kind}s", lists[-1], f"list({kind})")
    before = op.attrs.serialize()
    array[0] = text[0] = 9
    for each in lists:
        each.clear()
    assert op.attrs.serialize() == before
    message, clone = protos.NameAttrList.FromString(before), Op("NoOp")
    assert (message.name, message.attr["string"].s, message.attr["func"].func.name) == (
        "NoOp",
        b"a\0\xff",
        "f",
    )
    assert message.attr["no_rank"].shape.unknown_rank and list(message.attr["ints"].list.i) == [3, 3]
    for name, value in message.attr.items():
        clone.set_attr_proto(name, value.SerializeToString())
    assert clone.attrs.serialize() == Op("NoOp").add_attrs(op.attrs).attrs.serialize() == before


def test_tensor_and_function_attributes_are_used(context):
    """EAGER-15"""
    assert values(Op("Const").set_attr("value", [1, 2]).set_attr("dtype", "int32")) == [[1, 2]]
    call = Op("PartitionedCall", context).set_attr("f", "square").set_attr("Tout", [tr.float32])
    context.functions.add(definition())
    assert values(call.add_input_list([MATRIX])) == [SQUARED]


def test_a_value_of_the_wrong_kind():
    for arguments in (("transpose_a", "yes"), ("transpose_a", 1, "int"), ("x", object()), ("x", 1, "number")):
        with pytest.raises(InvalidArgumentError):
            matmul().set_attr(*arguments)
    with pytest.raises(InvalidArgumentError):
        matmul().set_attr_proto("transpose_a", b"\xff")


def test_the_later_value_wins():
    """EAGER-16"""
    assert values(matmul().set_attr("transpose_a", True).set_attr("transpose_a", False)) == [SQUARED]


def test_attribute_kinds():
    """EAGER-17"""
    assert Op("MatMul").attr_kind("transpose_a") == ("bool", False)
    assert Op("Squeeze").attr_kind("squeeze_dims") == ("int", True)
    with pytest.raises(InvalidArgumentError):
        Op("MatMul").attr_kind("unheard_of")


def test_argument_lengths():
    """EAGER-18"""
    op = Op("IdentityN")
    for length, name in ((op.input_length, "input"), (op.output_length, "output")):
        with pytest.raises(NotFoundError):
            length(name)
        with pytest.raises(InvalidArgumentError):
            length("cheese")
    op.add_input_list([1, 2.0])
    assert (op.input_length("input"), op.output_length("output"), matmul().input_length("a")) == (2, 2, 1)
    assert Op("Split").set_attr("num_split", 3).output_length("output") == 3


def test_output_slots():
    """EAGER-19"""
    with pytest.raises(InvalidArgumentError):
        matmul().execute(max_outputs=0)
    assert values(matmul(), max_outputs=5) == [SQUARED]


def test_executing_and_resetting(context):
    """EAGER-20"""
    op = matmul(context, "CPU:1").set_attr("transpose_a", True)
    op.execute()
    assert op.inputs == []
    assert values(op.add_input([[1], [2]]).add_input([[3], [4]])) == [[[11]]]
    assert op.add_input(np.ones((1, 1))).attrs["T"] is tr.float64
    op.reset("Neg", "CPU:2")
    assert (op.name, op.device, dict(op.attrs), op.inputs) == ("Neg", "/device:CPU:2", {}, [])
    assert op.add_input(1).execute()[0].device == f"{CPU}2"


def test_a_clone(context):
    """EAGER-21"""
    op = Op("Pack", context, "CPU:1").add_input_list([[1, 2], [3, 4]]).set_attr("axis", 1)
    clone = Op(op.name, op.context, op.device).add_attrs(op.attrs)
    for x in op.inputs:
        clone.add_input(x)
    [ours], [theirs] = op.execute(), clone.execute()
    assert (ours.numpy().tolist(), ours.device) == (theirs.numpy().tolist(), theirs.device)


def test_merging_overwrites_nothing():
    """EAGER-22"""
    other = Op("VarHandleOp").set_attr("dtype", tr.int64).set_attr("shape", [])
    merged = Op("VarHandleOp").set_attr("dtype", tr.float32).add_attrs(other.attrs)
    assert dict(merged.attrs) == {"dtype": tr.float32, "shape": ()}


def test_the_attr_builder():
    """EAGER-23"""
    AttrBuilder("MatMul").set_type("T", tr.float32).check_can_run_on("CPU")
    AttrBuilder("IdentityN").set_type_list("T", [tr.string, tr.int8]).check_can_run_on("CPU")
    for builder, device_type in (
        (AttrBuilder("MatMul").set_type("T", tr.string), "CPU"),
        (AttrBuilder("MatMul").set_type("T", tr.float32), "TPU"),
        (AttrBuilder("NoSuchOp"), "CPU"),
    ):
        with pytest.raises(NotFoundError):
            builder.check_can_run_on(device_type)


def test_functions_run_by_name(context):
    """EAGER-24"""
    v = tr.Variable(MATRIX)
    concrete = tr.function(lambda x: x @ v).get_concrete_function(tr.TensorSpec([2, 2]))
    name = context.functions.add(concrete)
    with tr.GradientTape() as tape:
        [y] = Op(name, context, "CPU:1").add_input(MATRIX).add_input(v).execute()
    assert (y.numpy().tolist(), tape.gradient(y, v).numpy().tolist()) == (SQUARED, [[4, 4], [6, 6]])
    context.functions.add(definition("outer", "square", "m", '"a"'))  # before the one that it calls
    context.functions.add(definition())
    assert values(Op("outer", context).add_input(MATRIX)) == [SQUARED]
    assert Op("square", context).output_length("m") == 1
    for inputs in ([], [MATRIX] * 2, [tr.constant([[1]])]):
        with pytest.raises(InvalidArgumentError, match="square"):
            Op("square", context).add_input_list(inputs).execute()
    with pytest.raises(NotFoundError):
        Op("square")


def test_registrations_are_counted(context):
    """EAGER-25 and EAGER-26."""
    functions = context.functions
    assert functions.add(definition()) == functions.add(definition()) == "square"
    for refused in (definition(op="Mul", output="z"), definition("MatMul"), b"", b"\xff", len):
        with pytest.raises(InvalidArgumentError):
            functions.add(refused)
    functions.remove("square")
    assert functions.definition("square") == protos.FunctionDef.FromString(definition())
    functions.remove("square")
    with pytest.raises(NotFoundError):
        functions.definition("square")
    with pytest.raises(InvalidArgumentError):
        functions.remove("square")


def test_a_trace_and_its_definition_are_the_same_function(context):
    """EAGER-25"""
    concrete = tr.function(lambda x: x + 1).get_concrete_function(tr.TensorSpec([]))
    name = context.functions.add(concrete)
    assert context.functions.add(context.functions.definition(name)) == name


def test_in_a_traced_function():
    f = tr.function(lambda x: Op("MatMul", device="CPU:0").add_input(x).add_input(x).execute()[0])
    assert f(tr.constant(MATRIX)).numpy().tolist() == SQUARED
