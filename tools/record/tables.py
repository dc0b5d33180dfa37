"""Run each row of the tables in tests/ops and tests/gradients."""

import numpy as np

from tests.ops.test_variants import CONSTANTS
from tests.support import cases, gradient_cases, stateful
from tests.support.sequences import Sequence, Stored
from tools.oracle import call_op, op_def, run_case, tf

FUSED, VARIANTS = "test_fused", "test_variants"


def run_fused(case):
    """`tf.raw_ops` lacks these ops, which run only in graphs."""
    from tensorflow.python.framework import op_def_library  # Only once the oracle has set TensorFlow up.

    definition = op_def(case.op)
    implied = {name for x in definition.input_arg for name in (x.type_attr, x.type_list_attr, x.number_attr)}
    defaults = {attr.name: None for attr in definition.attr if attr.name not in implied}
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        inputs = {x.name: value for x, value in zip(definition.input_arg, case.inputs, strict=True)}
        outputs = op_def_library.apply_op(case.op, name="fused", **inputs, **defaults | case.attrs)
        try:
            return session.run(tf.nest.flatten(outputs)[: case.compared])
        except tf.errors.OpError as error:
            return type(error).__name__


def run_stateful(case):
    arguments = {
        x.name: "reference" if x.is_ref else "resource" if x.type == tf.resource.as_datatype_enum else None
        for x in op_def(case.op).input_arg
    }
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:

        def run(fetches, feeds, targets):
            return session.run([fetches, targets], feeds)[0]

        try:
            feeds, starts, values = stateful.build(case, tf.raw_ops, arguments, tf.TensorShape(None))
        except ValueError:  # How Python reports the InvalidArgument of a shape function.
            return "InvalidArgumentError"
        outputs = [x.name for x in graph.get_operation_by_name("op").outputs]
        try:
            return stateful.outcome(run, feeds, starts, outputs, values)
        except tf.errors.OpError as error:
            return type(error).__name__


def run_sequences(rows):
    """The outcomes of sequences of list, optional and ragged ops. Also writes their variant constants."""
    constants = {}

    def apply(op, inputs, attrs):
        return tf.nest.flatten(getattr(tf.raw_ops, op).__wrapped__(*inputs, **attrs))

    def leaf(x):
        if not isinstance(x, Stored):
            return tf.constant(x)
        (value,) = Sequence(x.source).run(apply, leaf)
        constants[x.name] = np.frombuffer(tf.io.serialize_tensor(value).numpy(), np.uint8)
        return value

    def outcome(sequence):
        try:
            return [x.numpy() for x in sequence.run(apply, leaf)]
        except tf.errors.OpError as error:
            return type(error).__name__

    outcomes = {name: outcome(sequence) for name, sequence in rows.items()}
    np.savez_compressed(CONSTANTS, **constants)
    return outcomes


def run_table(table):
    rows = cases.read_table(table)
    if table == VARIANTS:
        return run_sequences(rows)
    run = run_fused if table == FUSED else run_stateful if table in stateful.table_names() else run_case
    return {name: run(case) for name, case in rows.items()}


def record_ops(*tables):
    for table in tables or [*cases.table_names(), *stateful.table_names(), FUSED, VARIANTS]:
        outcomes = run_table(table)
        cases.write_outcomes(table, outcomes)
        refused = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}
        print(f"{table}: {len(outcomes)} rows, of which TensorFlow refuses {len(refused)}")
        for name, error in refused.items():
            print(f"  {name}: {error}")


def derivatives(name, row):
    """As many orders as the row asks for and TensorFlow can give."""
    inputs, orders = [tf.constant(x) for x in row.flat_inputs()], []
    try:
        targets = row.targets(call_op(row.case, row.regrouped(inputs)))
        upstream = [*map(tf.constant, gradient_cases.seeded_like(targets, 1))]
        weights = [*map(tf.constant, gradient_cases.seeded_like([inputs[k] for k in row.watched()], 2))]
        if row.tensorflow >= 1:
            first = gradient_cases.first_derivatives(tf, call_op, row, inputs, upstream)
            orders.append(gradient_cases.as_arrays(tf, first))
        if row.tensorflow >= 2:
            second = gradient_cases.second_derivatives(tf, call_op, row, inputs, upstream, weights)
            orders.append(gradient_cases.as_arrays(tf, second))
    except Exception as error:  # Its gradient functions raise errors of many classes.
        print(f"  {name}: no derivative of order {len(orders) + 1}: {type(error).__name__}: {error!s:.150}")
    return orders


def record_gradients(*tables):
    for table in tables or gradient_cases.table_names():
        rows = gradient_cases.read_table(table)
        print(f"{table}: {len(rows)} rows")
        gradient_cases.write_derivatives(table, {name: derivatives(name, row) for name, row in rows.items()})
