"""Programs for two logical CPUs. Each takes the module, a mirrored strategy, and `jit` to trace with."""

import copy
import inspect
import tempfile
from pathlib import Path

import numpy as np

from tests.support import everyday
from tests.support.cases import noise

RECORDING = Path(__file__).with_name("recorded.json.gz")
MODES = ("eager", "traced")


def _replica(tf):
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32)


def _variable(tf, strategy, aggregation="NONE", synchronization="AUTO", value=1.0):
    with strategy.scope():
        return tf.Variable(
            value,
            name="v",
            aggregation=tf.VariableAggregation[aggregation],
            synchronization=tf.VariableSynchronization[synchronization],
        )


def _refusal(work):
    try:
        work()
    except (ValueError, RuntimeError) as error:
        return "ValueError" if isinstance(error, ValueError) else "RuntimeError"
    return "none"


def contexts(tf, strategy, jit):
    seen = []

    def look(*_):
        distribute = tf.distribute
        seen.append([distribute.has_strategy(), distribute.in_cross_replica_context()])

    def step():
        look()
        tf.distribute.get_replica_context().merge_call(look)

    for each in (tf.distribute.get_strategy(), tf.distribute.OneDeviceStrategy("CPU:1"), strategy):
        with each.scope():
            look()
            device = tf.Variable(0.0).device
        jit(each.run)(step)
        seen.append([device, each.num_replicas_in_sync, each.reduce("MEAN", tf.constant([1.0, 4.0]), 0)])
    return seen, strategy.extended.worker_devices


def writes_by_replicas(tf, strategy, jit):
    def written(aggregation, synchronization):
        v = _variable(tf, strategy, aggregation, synchronization)
        step = lambda: (v.assign(_replica(tf) + 5), v.assign_add(_replica(tf) * 3), v * 1)[2]  # noqa: E731
        seen = jit(lambda: strategy.run(step))()
        return strategy.experimental_local_results(seen), [x.name for x in v.values], v.values, v + 0

    return [written(x, when) for x in ("SUM", "MEAN", "ONLY_FIRST_REPLICA") for when in ("AUTO", "ON_READ")]


def writes_to_the_whole(tf, strategy, jit):
    mirrored, total = _variable(tf, strategy, value=[1.0, 2.0]), _variable(tf, strategy, "SUM", "ON_READ")

    @jit
    def write():
        mirrored.assign_sub([0.5, 0.5])
        mirrored.scatter_update(tf.IndexedSlices(tf.constant([7.0]), tf.constant([1])))
        total.assign(5.0)
        strategy.extended.update(mirrored, lambda part, x: part.assign_add(x), (tf.ones(2),))

    write()
    twin = copy.deepcopy(mirrored)
    twin.assign([0.0, 0.0])
    return mirrored.values, total.values, twin.values, mirrored.trainable, total.trainable


def reductions_and_their_gradients(tf, strategy, jit):
    rows = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(noise(2 + context.replica_id_in_sync_group, 2))
    )

    def step(x):
        context, x = tf.distribute.get_replica_context(), x[-2:]
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            totals = context.all_reduce("MEAN", {"a": tf.reduce_sum(x * x), "b": x[0]})
            losses = totals["a"] * (_replica(tf) + 2), context.all_gather(x, 0) ** 3 * (_replica(tf) + 1)
        return totals, losses, [tape.gradient(loss, x) for loss in losses]

    means = [strategy.reduce(kind, rows, 0) for kind in ("SUM", "MEAN")]
    results = jit(lambda rows: strategy.run(step, (rows,)))(rows)
    return strategy.experimental_local_results(results), means, strategy.gather(rows, 0)


def a_shared_tensor_is_summed_once(tf, strategy, jit):
    shared, v = tf.constant(1.0), _variable(tf, strategy)

    def step():
        context = tf.distribute.get_replica_context()
        own = context.all_reduce("SUM", _replica(tf))
        merged = context.merge_call(lambda _, x: strategy.extended.reduce_to("SUM", x, v), (_replica(tf),))
        gathered = context.all_gather(_replica(tf)[None], 0)
        return [
            context.all_reduce("SUM", x) for x in (shared, tf.constant(1.0), own, merged, gathered, v * 1)
        ]

    return strategy.experimental_local_results(jit(lambda: strategy.run(step))())


def replicas_that_call_update_meet(tf, strategy, jit):
    v = _variable(tf, strategy)

    def step():
        v.assign(v * 3)
        strategy.extended.update(v, lambda part, delta: part.assign_add(delta), (2.0,))

    jit(lambda: strategy.run(step))()
    return v.values


def functions_are_traced_for_each_replica(tf, strategy, jit):
    v = _variable(tf, strategy, "SUM", "ON_READ")
    bump = tf.function(lambda x: v.assign_add(x + _replica(tf)) + 0)
    meeting = tf.function(lambda: tf.distribute.get_replica_context().all_reduce("SUM", v * 1))
    for _ in range(3):
        jit(lambda: strategy.run(lambda: bump(tf.constant(1.0))))()
    return v.values, strategy.experimental_local_results(strategy.run(meeting)), tf.function(lambda: v * 1)()


def training_with_sparse_and_dense_gradients(tf, strategy, jit):
    with strategy.scope():
        table, w = tf.Variable(noise(5, 3)), tf.Variable(noise(3))
        optimizer = tf.compat.v1.train.AdamOptimizer(0.1)
    dataset = tf.data.Dataset.from_tensor_slices(([0, 3, 3, 1, 4, 0, 2], noise(7))).batch(4)

    def step(ids, wanted):
        with tf.GradientTape() as tape:
            errors = (tf.reduce_sum(tf.gather(table, ids) * w, 1) - wanted) ** 2
            loss = tf.nn.compute_average_loss(errors) + tf.nn.scale_regularization_loss(tf.nn.l2_loss(w))
        optimizer.apply_gradients(zip(tape.gradient(loss, [table, w]), [table, w], strict=True))
        return loss

    run = jit(lambda batch: strategy.reduce("SUM", strategy.run(step, batch), None))
    return list(map(run, strategy.experimental_distribute_dataset(dataset))), table.values, w.values


def datasets_are_shared_out(tf, strategy, jit):
    numbers = tf.data.Dataset.range
    ragged = numbers(3).map(tf.range).ragged_batch(3)
    unsharded = tf.data.Options()
    unsharded.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    whole = [
        numbers(9).batch(4).prefetch(1),
        numbers(5).batch(3).repeat(2),
        numbers(9).batch(4).map(lambda x: {"x": x, "y": (x * 2,)}),
        numbers(7).batch(3, drop_remainder=True),
        ragged,
        numbers(5).batch(3).repeat(2).with_options(unsharded),
    ]
    datasets = list(map(strategy.experimental_distribute_dataset, whole))
    datasets.append(
        strategy.distribute_datasets_from_function(
            lambda context: numbers(5).batch(context.get_per_replica_batch_size(4))
        )
    )

    @jit
    def total(dataset):
        found = tf.constant(0, tf.int64)
        for batch in dataset:
            found += strategy.reduce("SUM", batch, 0)
        return found

    steps = [list(map(strategy.experimental_local_results, dataset)) for dataset in datasets]
    iterator = iter(datasets[0])
    take = tf.function(lambda x: strategy.gather(x, 0), input_signature=[datasets[0].element_spec])
    return (
        steps,
        total(datasets[0]),
        take(jit(lambda x: next(x))(iterator)),
        iterator.get_next_as_optional().has_value(),
    )


def checkpoints_and_saved_models_hold_the_whole(tf, strategy, jit):
    def made():
        module = tf.Module()
        module.w, module.total = _variable(tf, strategy), _variable(tf, strategy, "SUM", "ON_READ")
        return module

    first, later = made(), tf.Module()
    first.w.assign(3.0)
    strategy.run(lambda: first.total.assign(_replica(tf) + 2))
    first.step = tf.function(lambda x: first.w.assign_add(x) * first.total)
    first.step(tf.constant(1.0))
    with tempfile.TemporaryDirectory() as folder:
        path = tf.train.Checkpoint(model=first).write(f"{folder}/state")
        tf.train.Checkpoint(model=(second := made())).read(path)
        tf.train.Checkpoint(model=later).read(path).expect_partial()
        later.w = _variable(tf, strategy)
        tf.saved_model.save(first, f"{folder}/model")
        loaded = tf.saved_model.load(f"{folder}/model")
        stored = tf.train.load_variable(path, "model/total/.ATTRIBUTES/VARIABLE_VALUE")
        return second.w.values, second.total.values, later.w.values, stored, loaded.step(tf.constant(2.0))


def generators_give_each_replica_its_own_stream(tf, strategy, jit):
    with strategy.scope():
        generator = tf.random.Generator.from_seed(1)
    draw = jit(lambda: strategy.run(lambda: generator.normal([2])))
    drawn = [strategy.experimental_local_results(draw()), generator.uniform([2])]
    return drawn, generator.state.values, strategy.experimental_local_results(draw())


def variables_are_made_on_first_use(tf, strategy, jit):
    made = []

    def step(x):
        if not made:
            made.append(tf.Variable(tf.range(3.0) + 1, name="late"))
        if x[0] > 0:
            x = -x
        return x * made[0]

    rows = strategy.experimental_distribute_values_from_function(
        lambda context: tf.fill([3], 0.5 - context.replica_id_in_sync_group * 2)
    )
    results = jit(lambda: strategy.run(step, (rows,)))()
    tf.distribute.experimental_set_strategy(strategy)
    try:
        made.append(tf.Variable(1.0))
    finally:
        tf.distribute.experimental_set_strategy(None)
    return results.values, [v.values for v in made], tf.distribute.has_strategy()


def mistakes(tf, strategy, jit):
    def meet():
        return tf.distribute.get_replica_context().merge_call(lambda _: None)

    return list(
        map(
            _refusal,
            [
                lambda: strategy.run(lambda: meet() if _replica(tf) else None),
                lambda: strategy.run(lambda: tf.function(meet)()),
                lambda: strategy.run(lambda: strategy.run(meet)),
                lambda: strategy.run(tf.distribute.OneDeviceStrategy("CPU:0").run, (meet,)),
                lambda: strategy.run(meet, tf.ones(2)),
                lambda: strategy.reduce("SUM", 1.0, None),
                lambda: strategy.reduce("MAX", 1.0, None),
                lambda: _variable(tf, strategy, "MEAN", value=1),
                lambda: _variable(tf, strategy, synchronization="NONE"),
                lambda: _variable(tf, strategy, "NONE", "ON_READ") + 0,
                lambda: _variable(tf, strategy, "SUM", "ON_READ").assign_add(1.0),
            ],
        )
    )


PROGRAMS = {
    name: f
    for name, f in list(globals().items())
    if inspect.isfunction(f) and f.__module__ == __name__ and name[0] != "_"
}


def outcome(tf, name, mode):
    jit = tf.function if mode == "traced" else lambda f: f
    # With its default, TensorFlow can pair the wrong collectives of a gradient.
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())
    results = PROGRAMS[name](tf, strategy, jit)
    return [
        np.asarray(y.numpy(), object if y.dtype == tf.string else None)
        for y in everyday.tensors_in(tf, results)
    ]
