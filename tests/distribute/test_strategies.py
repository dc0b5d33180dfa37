"""Strategies on two logical CPUs give TensorFlow's results, and leave nothing behind when they fail."""

import threading

import numpy as np
import pytest

import tailrace as tr
from tests.distribute import programs
from tests.support import everyday
from tests.support.recordings import read_recording


@pytest.fixture
def strategy():
    with tr.eager.Context(2).as_default():
        yield tr.distribute.MirroredStrategy()


@pytest.mark.parametrize("mode", programs.MODES)
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_matches_tensorflow(name, mode, strategy):
    recorded = [everyday.decode(*x) for x in read_recording(programs.RECORDING)[name][mode]]
    everyday.assert_same_values(programs.outcome(tr, name, mode), recorded)


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_replicas_train_as_one_device_does_on_the_whole_batch(optimizer, strategy):
    rng = np.random.default_rng(0)
    ids, first = rng.integers(0, 5, (3, 2, 4)), rng.normal(size=(5, 2))

    def trained(strategy):
        with strategy.scope():
            table, stepper = tr.Variable(first), getattr(tr.optimizers, optimizer)(0.1)

        def step(ids):
            with tr.GradientTape() as tape:
                loss = tr.nn.compute_average_loss(tr.reduce_sum(tr.sin(tr.gather(table, ids)), 1))
            stepper.apply(tape.gradient(loss, [table]), [table])

        for batch in strategy.experimental_distribute_dataset(
            tr.data.Dataset.from_tensor_slices(ids.reshape(3, 8))
        ):
            strategy.run(step, (batch,))
        return strategy.experimental_local_results(table)

    (expected,) = trained(tr.distribute.get_strategy())
    np.testing.assert_allclose(trained(strategy), [expected, expected], 1e-6)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", ["replica", "merge"])
def test_a_failure_unwinds_every_replica(failing, error, strategy):
    unwound = threading.Semaphore(0)

    def fail(*_):
        raise error

    def step():
        context = tr.distribute.get_replica_context()
        try:
            if failing == "replica" and context.replica_id_in_sync_group == 1:
                fail()
            context.merge_call(fail)
        finally:
            unwound.release()

    with pytest.raises(error):
        strategy.run(step)
    assert unwound.acquire(timeout=30) and unwound.acquire(timeout=30)
    assert not tr.distribute.has_strategy()
    assert strategy.run(lambda: 1) == 1


@pytest.mark.parametrize("name", ["TPUStrategy", "MultiWorkerMirroredStrategy"])
def test_a_strategy_that_is_lacking_cannot_be_made(name):
    with pytest.raises(tr.errors.UnimplementedError):
        getattr(tr.distribute, name)()


def test_gathering_from_a_summed_variable_reads_the_sum(strategy):
    with strategy.scope():
        total = tr.Variable(
            [1, 2], synchronization=tr.VariableSynchronization.ON_READ, aggregation=tr.VariableAggregation.SUM
        )
    assert tr.gather(total, 1) == total.gather_nd([1]) == total[1] == 4
    assert strategy.experimental_local_results(strategy.run(lambda: tr.gather(total, 1))) == (2, 2)
