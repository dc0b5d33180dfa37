"""What recorded rows cannot show: unseeded streams, routines in each form, and what hangs TensorFlow."""

import numpy as np
import pytest

import tailrace as tr
from tests.ops.test_tables import eager
from tests.support.cases import assert_same_outcome, read_table, recorded_outcome
from tests.support.routine_forms import routines_in

COUNT = 4000


@pytest.mark.parametrize("mean", [0.4, 1, 6, 70])
@pytest.mark.parametrize("draw", [tr.random.gamma, tr.random.poisson])
def test_unseeded_variates_have_their_mean_and_variance(draw, mean):
    x = draw([COUNT], mean).numpy()
    assert abs(x.mean() - mean) < 7 * (mean / COUNT) ** 0.5
    assert 0.5 < x.var() / mean < 1.5


@pytest.mark.parametrize("form", ["python", "draft"])
@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("random_parameterized", "truncated_sets_start_new_blocks"),
        ("random_parameterized", "index_shuffle_by_rows"),
        ("random_parameterized", "index_shuffle_of_64_bits"),
        ("uneven_pooling", "isotonic"),
    ],
)
def test_routines_in_each_form(table, name, form):
    with routines_in(form):
        assert_same_outcome(
            [x.numpy() for x in eager(read_table(table)[name])], recorded_outcome(table, name)
        )


@pytest.mark.parametrize("last", [0, 1, 1000, 2**16, 2**16 + 1])
def test_index_shuffle_is_a_permutation(last):
    with routines_in("draft"):
        places = tr.random.experimental.index_shuffle(tr.range(last + 1), [last, 3], last)
    np.testing.assert_array_equal(np.sort(places), np.arange(last + 1))


def test_truncation_reads_on_through_many_blocks():
    low = np.float32([-2, 0.1, 4])
    x = tr.random.stateless_parameterized_truncated_normal([200, 3], [1, 2], 0.0, 1.0, low, low + 0.3).numpy()
    assert ((low <= x) & (x <= low + 0.3)).all()
    assert len(np.unique(x)) > 590


def test_no_parameter_makes_a_sampler_hang():
    seed = [1, 2]
    assert np.isnan(tr.random.stateless_poisson([], seed, np.nan, tr.float32))
    assert np.isnan(tr.random.stateless_binomial([2], seed, [np.nan, np.inf], 0.3, tr.float32)).all()
    with pytest.raises(tr.errors.InvalidArgumentError, match="beyond int32"):
        tr.random.stateless_poisson([], seed, 1e12)
    with pytest.raises(tr.errors.InternalError, match="no variate"):
        tr.random.stateless_parameterized_truncated_normal([], seed, np.nan)
    with pytest.raises(tr.errors.InvalidArgumentError, match="2 of them positive"):
        tr.random.fixed_unigram_candidate_sampler([[0]], 1, 2, True, 2, unigrams=[1, 0])


def test_weights_from_a_file_are_those_of_a_list(tmp_path):
    (path := tmp_path / "words.csv").write_text("the,9\na,b,0.5\n\nof,3\n")
    listed, read = (
        tr.random.fixed_unigram_candidate_sampler([[0]], 1, 9, False, 3, seed=81, **weights)
        for weights in ({"unigrams": [9, 0.5, 3]}, {"vocab_file": str(path)})
    )
    for x, y in zip(listed, read, strict=True):
        np.testing.assert_array_equal(x, y)
