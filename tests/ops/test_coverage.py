"""Every declared op is run by some test whose results were recorded from TensorFlow."""

import tailrace.ops  # noqa: F401
from tailrace.core import registry
from tailrace.formats.models import read_model
from tailrace.ops.catalog import FAMILIES
from tests.models.test_recorded import MODELS
from tests.support import stateful
from tests.support.cases import read_table, recorded_outcome, table_names
from tests.support.models import calls_of, path_of
from tests.support.table_scripts import SCRIPTS

# Held to recordings that are not of the op's own results, in the tests named.
INDIRECT = {
    "MutableDenseHashTable": "test_unrecordable",
    "SegmentSumV2": "test_unrecordable",
    "TopK": "test_unrecordable",
    "_FusedBatchNormEx": "test_fused",
    "_FusedDepthwiseConv2dNative": "test_fused",
    "_SwitchN": "test_programs",  # Live only, since only TensorFlow's optimizer makes it.
    **dict.fromkeys(FAMILIES["control.collectives"].split(), "test_parallel"),
    **dict.fromkeys(FAMILIES["io.summary_writers"].split(), "test_user_programs"),
    "ImageSummary": "test_user_programs",  # TensorFlow cannot run it eagerly.
    "EncodePng": "test_image_files",
    **dict.fromkeys([*FAMILIES["control.mutexes"].split(), "Timestamp"], "test_switches"),
    "MergeV2Checkpoints": "test_files",
    "RestoreV2": "test_files",
    "SaveV2": "test_files",
    "WriteFile": "test_files",
}
# A dataset is no result that a table could hold. test_user_programs has recordings of their elements.
OF_PIPELINES = {
    op for family, names in FAMILIES.items() if family.startswith("data.") for op in names.split()
}


def succeeding(table):
    return [
        row for name, row in read_table(table).items() if not isinstance(recorded_outcome(table, name), str)
    ]


def in_sequence(sequence):
    ops = set()

    def note(op, inputs, attrs):
        ops.add(op)
        return [None] * 16  # More than any step picks from.

    sequence.run(note, lambda leaf: None)
    return ops


def in_model(name):
    """The ops that the model's successful calls depend on: being in the file is not enough."""
    meta_graph = read_model(path_of(name)).meta_graph
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    functions = {f.signature.name: f.node_def for f in meta_graph.graph_def.library.function}
    wanted = [] if "__saved_model_init_op" not in meta_graph.signature_def else ["__saved_model_init_op"]
    pending = [*meta_graph.collection_def["saved_model_main_op"].node_list.value]
    for call in (call for call in calls_of(name) if "error" not in call):
        wanted += [call["signature"]] if "signature" in call else []
        pending += [*call.get("fetches", ()), *call.get("targets", ())]
    pending += [x.name for signature in wanted for x in meta_graph.signature_def[signature].outputs.values()]

    def with_callees(node):
        callees = [f.name for value in node.attr.values() for f in (value.func, *value.list.func)]
        return {node.op}.union(*(with_callees(inner) for f in callees for inner in functions.get(f, ())))

    ops = set()
    while pending:
        if node := nodes.pop(pending.pop().lstrip("^").partition(":")[0], None):
            ops |= with_callees(node)
            pending += node.input
    return ops


def test_every_op_has_recorded_results():
    tables = [*table_names(), *stateful.table_names(), "test_fused"]
    recorded = {row.op for table in tables for row in succeeding(table)}
    recorded |= {op for script in SCRIPTS.values() for op, _ in script}
    recorded = recorded.union(*map(in_sequence, succeeding("test_variants")), *map(in_model, MODELS))
    assert set(registry.all_ops()) - recorded - OF_PIPELINES == set(INDIRECT)
