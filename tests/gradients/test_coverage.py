"""Every op that has a gradient has a row in a table here, or is listed with the test that covers it."""

import tailrace.ops  # noqa: F401
from tailrace.core import registry
from tailrace.ops.common.gradients import no_gradient
from tests.support.gradient_cases import read_table, table_names

ELSEWHERE = {
    "tests/autodiff": """
        EnsureShape GuaranteeConst Identity IdentityN PlaceholderWithDefault PreventGradient Snapshot
        ReadVariableOp ResourceGather ResourceGatherNd
        TensorListConcat TensorListConcatV2 TensorListFromTensor TensorListGather TensorListGetItem
        TensorListPopBack TensorListPushBack TensorListResize TensorListScatter TensorListScatterV2
        TensorListScatterIntoExistingList TensorListSetItem TensorListSplit TensorListStack
    """,
    "test_linear_ops.py": "OptionalFromValue OptionalGetValue RaggedTensorFromVariant RaggedTensorToVariant",
    "tests/devices": "_EagerConst",
    "tests/api/everyday_programs": "RandomGamma",
    "test_network_ops.py": "QuantizeAndDequantize",
}


def test_every_gradient_is_tested():
    in_rows = {row.case.op for table in table_names() for row in read_table(table).values()}
    differentiable = {name for name, op in registry.all_ops().items() if op.grad not in (None, no_gradient)}
    assert differentiable - in_rows == {name for names in ELSEWHERE.values() for name in names.split()}
