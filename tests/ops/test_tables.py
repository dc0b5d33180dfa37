"""Every row of every table gives TensorFlow's outcome on each execution path."""

import random

import numpy as np
import pytest

from tailrace.core import dispatch, dtypes, registry, scope, shapes
from tailrace.core.dispatch import raw
from tailrace.core.errors import OpError
from tailrace.core.static import Static
from tailrace.core.tensor import constant
from tailrace.graph.build.graph import Graph
from tests.support.cases import assert_same_outcome, read_table, recorded_outcome, table_names
from tests.support.graphs import session_of
from tests.support.tiers import checked_tier, constant_arguments
from tests.support.worker import Refusal

ROWS = [pytest.param(t, name, id=f"{t}-{name}") for t in table_names() for name in read_table(t)]

# Valid rows that are left to the interpreter, although their op has a native rule for their types.
NOT_NATIVE = {
    "the rule does not take these types": """
        arithmetic-pow_integers_wrap arithmetic-pow_unused_negative_exponent
        random-*Normal_float64 reductions-Mean_stays_int8 reductions-Mean_of_nothing_in_int32
        reductions-EuclideanNorm_stays_int8 reductions-EuclideanNorm_of_nothing_in_int32
        reductions-mean_truncates_toward_zero reductions-mean_does_not_overflow reductions-mean_is_exact_in_*
        reductions-mean_count_exceeds_the_type reductions-norm_truncates_integers reductions-Arg*_of_bools
        shaping-bitcast_scalar_to_bytes shaping-bitcast_bytes_to_scalar
        window_gradients-max_of_integers xla-update_bools shaping-bitcast_empty
        ragged-range_gathers_rounding segments-integer_mean_truncates segments-sum_wraps
        segments-lookup_integers resampling-nearest_grad_integers warping-transform_integers_truncate
    """,
    "or these attributes": """
        arithmetic-cast_truncate_to_single arithmetic-cast_truncate_to_half
        arithmetic-cast_truncate_to_bfloat16 arithmetic-cast_truncate_spares_double
        pooling-max_over_channels products-einsum_inflates_a_diagonal
        scattering-misses_ignored scattering-all_miss
    """,
    "or any diagonal but the main one": """
        diagonals-build_band_above diagonals-*_v2_aligns_left diagonals-*_LEFT diagonals-*_RIGHT
    """,
    "or these shapes": """
        losses-no_rows losses-sparse_no_rows patches-rates_wider_than_the_image random-counter_too_long
        window_gradients-batch_norm_no_images ragged-gather_by_scalar warping-crop_no_boxes
    """,
    "native code meets a NaN or an index out of range, and hands over": """
        gathering-gather_empty_*_unchecked gathering-nd_ignores_misses reductions-Arg*_passes_over_nan
        scattering-nan_Max scattering-nan_Min reductions-Arg*_of_bfloat16
    """,
}


def eager(case):
    definition, inputs = registry.lookup(case.op), list(case.inputs)
    for i, argument in enumerate(definition.inputs):
        if quantized := case.quantized_type(argument.type):
            inputs[i] = constant(inputs[i], quantized)
        elif isinstance(argument.type, str) and isinstance(inputs[i], np.ndarray):
            inputs[i] = constant(inputs[i])  # An array would be cast to the type of the input before it.
    return dispatch.execute(definition, inputs, case.attrs)


def outcome_or_refusal(case):
    try:
        return [np.asarray(x) for x in eager(case)][: case.compared]
    except OpError as error:
        return Refusal(type(error).__name__, str(error))


def in_graph(case, mode):
    """Inputs that native code must know, such as axes, are constants; the rest are fed."""
    graph, feeds = Graph(), {}
    definition = registry.lookup(case.op)
    constants = constant_arguments(case.op)

    def to_input(argument, value):
        if isinstance(value, list):
            return [to_input(argument, x) for x in value]
        if argument.name in constants:
            return value
        placeholder = raw.Placeholder(
            dtype=case.quantized_type(argument.type) or dtypes.from_numpy(value.dtype)
        )
        feeds[placeholder.name] = value
        return placeholder

    with graph.as_default():
        outputs = dispatch.execute(
            definition, list(map(to_input, definition.inputs, case.inputs)), case.attrs
        )
    names = [x.name for x in outputs]
    return session_of(graph, mode).run(names, feeds, [] if names else [list(graph)[-1].name])


def interpreted(case):
    return in_graph(case, "never")


def compiled(case):
    return in_graph(case, "always")


@pytest.mark.parametrize("run", [eager, interpreted, compiled])
@pytest.mark.parametrize(("table", "name"), ROWS)
def test_matches_tensorflow(table, name, run):
    case = read_table(table)[name]
    try:
        with checked_tier(f"{table}-{name}", NOT_NATIVE, run is compiled):
            outcome = [np.asarray(x) for x in run(case)][: case.compared]
    except OpError as error:
        outcome = type(error).__name__
    assert_same_outcome(outcome, recorded_outcome(table, name))


@pytest.mark.parametrize(("table", "name"), ROWS)
def test_shape_function_agrees(table, name):
    """SHAPE-1: exact when the inputs are known, and never wrong when they are partly hidden."""
    case, expected = read_table(table)[name], recorded_outcome(table, name)
    if isinstance(expected, str):
        return
    rng = random.Random(name)

    def hide(x):
        some = tuple(rng.choice([dim, None]) for dim in x.shape)
        return rng.choice([x, Static(x.dtype, x.shape), Static(x.dtype, some), Static(x.dtype)])

    def check(bound, inputs, _):
        op, attrs = bound.op, bound.attrs
        known = [Static.of(np.asarray(x), x.dtype) for x in inputs]
        for statics in [known, *([hide(x) for x in known] for _ in range(12))]:
            for inferred, actual in zip(op.infer(attrs, statics)[: case.compared], expected, strict=True):
                assert shapes.compatible(inferred.shape, actual.shape), [str(x) for x in statics]
                assert statics is not known or inferred.rank is not None
        return []

    with scope.intercept(check):
        eager(case)
