"""Record TensorFlow's first and second derivatives for every row of the tables in tests/gradients.

Usage: uv run --group tensorflow python -m tools.record_gradients [TABLE ...]
"""

import sys

from tests.support import gradient_cases as cases
from tools.oracle import call_op, tf


def derivatives(name, row):
    """As many orders as the row asks for and TensorFlow can give."""
    inputs, orders = [tf.constant(x) for x in row.flat_inputs()], []
    try:
        targets = row.targets(call_op(row.case, row.regrouped(inputs)))
        upstream = [*map(tf.constant, cases.seeded_like(targets, 1))]
        weights = [*map(tf.constant, cases.seeded_like([inputs[k] for k in row.watched()], 2))]
        if row.tensorflow >= 1:
            orders.append(cases.as_arrays(tf, cases.first_derivatives(tf, call_op, row, inputs, upstream)))
        if row.tensorflow >= 2:
            second = cases.second_derivatives(tf, call_op, row, inputs, upstream, weights)
            orders.append(cases.as_arrays(tf, second))
    except Exception as error:  # Its gradient functions raise errors of many classes.
        print(f"  {name}: no derivative of order {len(orders) + 1}: {type(error).__name__}: {error!s:.150}")
    return orders


for table in sys.argv[1:] or cases.table_names():
    rows = cases.read_table(table)
    print(f"{table}: {len(rows)} rows")
    cases.write_derivatives(table, {name: derivatives(name, row) for name, row in rows.items()})
