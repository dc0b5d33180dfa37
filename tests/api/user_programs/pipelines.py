"""Input pipelines, read eagerly and in functions."""

import collections
import json
import tempfile
from pathlib import Path

import numpy as np

from tests.support import pipelines

Point = collections.namedtuple("Point", "x y")


def _all(tf, dataset):
    """Every tensor of every element, and the cardinality."""
    found = [x for x in tf.nest.flatten(list(dataset), expand_composites=True) if x is not None]
    return [
        *found,
        dataset.cardinality(),
        tf.constant(str(tf.nest.map_structure(_shape, dataset.element_spec))),
    ]


def _shape(spec):
    return type(spec).__name__ + str(spec.shape.as_list() if getattr(spec, "shape", None) else "")


def _code(tf, run):
    try:
        run()
    except tf.errors.OpError as error:
        return int(error.error_code)
    return 0


def _raises(name, run):
    try:
        run()
    except Exception as error:
        return name in [kind.__name__ for kind in type(error).__mro__]
    return False


def random_pipelines(tf, jit):
    def build(seed):
        return pipelines.Builder(tf, seed).build()

    return [tf.constant(json.dumps(pipelines.outcome(tf, jit(build)(seed)))) for seed in range(20)]


def structured_elements(tf, jit):
    Dataset = tf.data.Dataset
    rows = tf.ragged.constant([[1, 2], [], [3]])
    sparse = tf.sparse.from_dense([[0, 4], [0, 0], [5, 6]])
    mixed = Dataset.from_tensor_slices(
        {"p": Point([1, 2, 3], ["a", "b", "c"]), "r": rows, "s": sparse, "n": None}
    )
    nested = Dataset.from_tensor_slices(tf.ragged.constant([[[1], [2, 3]], [[4, 5]]]))
    inner = Dataset.from_tensor_slices([Dataset.range(2), Dataset.range(3)])
    listed = tf.data.experimental.from_list([(1, [1.0]), (2, [2.0, 3.0])])
    return [
        _all(tf, x)
        for x in (
            mixed,
            mixed.batch(2),
            mixed.batch(2).unbatch().map(lambda e: [e["p"].x, tf.sparse.to_dense(e["s"]), e["r"]]),
            nested.batch(2),
            Dataset.from_tensors((rows, sparse)).repeat(2).batch(2),
            inner.flat_map(lambda x: x),
            listed.padded_batch(2, padding_values=(0, -1.0)),
            listed.ragged_batch(2),
            Dataset.range(5).map(lambda x: {"x": x}).window(2).flat_map(lambda w: Dataset.zip(w).batch(2)),
            Dataset.range(1, 4, output_type=tf.float32).batch(2, drop_remainder=True),
        )
    ]


def generators(tf, jit):
    def pairs(count, word):
        for k in range(count):
            yield {"k": np.float64(k), "word": word * k}, [k] * k

    def rows():
        yield tf.ragged.constant([[1], [2, 3]]), tf.sparse.from_dense([0, 7])

    signature = (
        {"k": tf.TensorSpec([]), "word": tf.TensorSpec([], tf.string)},
        tf.TensorSpec([None], tf.int32),
    )
    composite = tf.RaggedTensorSpec([2, None], tf.int32), tf.SparseTensorSpec([2], tf.int32)
    from_generator = tf.data.Dataset.from_generator
    inside = tf.data.Dataset.range(3).flat_map(lambda n: from_generator(range, tf.int64, args=[n]))
    return [
        _all(tf, from_generator(pairs, args=(3, "a"), output_signature=signature).repeat(2)),
        _all(tf, from_generator(rows, output_signature=composite)),
        _all(tf, from_generator(lambda: [(1.5, "x")], (tf.int32, tf.string), ([], []))),
        _all(tf, from_generator(lambda: [tf.constant(1), 2.5], output_signature=tf.TensorSpec([], tf.int64))),
        _all(tf, inside),
    ]


def datasets_in_functions(tf, jit):
    scale = tf.Variable(2, dtype=tf.int64)
    scaled = tf.data.Dataset.range(6).map(lambda x: x * scale).shuffle(6, seed=1)

    @jit
    def digits(dataset):
        return dataset.reduce(np.int64(0), lambda total, x: total * 20 + x)

    @jit
    def built(count):
        dataset = tf.data.Dataset.range(count).batch(2).filter(lambda x: x[0] > 0)
        return dataset, dataset.take(1).get_single_element(), tf.data.Dataset.range(count).cardinality()

    @jit
    def two(iterator):
        first, second = next(iterator), iterator.get_next_as_optional()
        return first, tf.cond(second.has_value(), second.get_value, lambda: np.int64(-1)), second

    @jit
    def grown():
        return scaled.take(3).reduce(tf.zeros([0], tf.int64), lambda seen, x: tf.concat([seen, [x]], 0))

    results = [digits(scaled), digits(scaled), scale.assign(3).read_value(), digits(scaled), grown()]
    dataset, *facts = built(tf.constant(5, tf.int64))
    iterator = iter(tf.data.Dataset.range(3))
    steps = [two(iterator), two(iterator)]
    return results, facts, _all(tf, dataset), [(a, b, optional.has_value()) for a, b, optional in steps]


def training_on_a_dataset(tf, jit):
    weight = tf.Variable(0.0)
    x = np.linspace(-1, 1, 20, dtype=np.float32)
    dataset = tf.data.Dataset.from_tensor_slices((x, 3 * x)).shuffle(20).batch(4).prefetch(2)

    def step(count, batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((batch[0] * weight - batch[1]) ** 2)
        weight.assign_sub(0.3 * tape.gradient(loss, weight))
        return count + 1

    @jit
    def epoch():
        return weight * 1, dataset.reduce(0, step), weight * 1

    with tf.GradientTape() as tape:
        inputs = next(iter(dataset.map(lambda a, _: a * weight)))
        total = tf.reduce_sum(inputs + weight)
    return tape.gradient(total, weight), epoch(), epoch()


def random_ops_in_maps(tf, jit):
    drawn = tf.data.Dataset.range(3).map(lambda _: tf.random.uniform([], 0, 100, tf.int32))
    nested = tf.data.Dataset.range(2).flat_map(lambda _: drawn)
    return [list(dataset) for dataset in (drawn, drawn, drawn.repeat(2), nested, nested)]


def resampling(tf, jit):
    Dataset = tf.data.Dataset
    skewed = Dataset.range(150).map(lambda x: (tf.cast(x % 5 == 0, tf.int32), x))

    def resampled(*shares):
        return skewed.rejection_resample(lambda label, _: label, *shares, seed=4).batch(200)

    weights = Dataset.from_tensors([0.2, 0.8]).repeat()
    return [
        _all(tf, resampled([0.5, 0.5], [0.8, 0.2]))[:-2],
        _all(tf, resampled([0.5, 0.5]))[:-2],
        _all(tf, resampled([0.0, 1.0], [0.8, 0.2]))[:-2],
        _all(
            tf, Dataset.sample_from_datasets([Dataset.range(9), Dataset.range(20, 29)], weights, 1).batch(20)
        ),
    ]


def experimental_transformations(tf, jit):
    Dataset, experimental = tf.data.Dataset, tf.data.experimental
    words = Dataset.from_tensor_slices(["a", "b", "c"])
    table = experimental.index_table_from_dataset(words, num_oov_buckets=2)
    options = tf.data.Options()
    options.deterministic, options.autotune.cpu_budget = False, 3
    later = tf.data.Options()
    later.deterministic = True
    merged = words.with_options(options).batch(1).with_options(later).options()
    return [
        _all(tf, Dataset.range(5).apply(experimental.shuffle_and_repeat(5, 2, seed=1)).batch(10)),
        _all(tf, Dataset.range(5).apply(experimental.map_and_batch(lambda x: x * x, 2))),
        _all(tf, Dataset.range(4).apply(experimental.parallel_interleave(Dataset.range, 2)).batch(9)),
        _all(tf, words.filter(lambda x: x != "b").apply(experimental.assert_cardinality(2))),
        _all(tf, words.map(lambda x: {"word": x}).apply(experimental.pad_to_cardinality(4))),
        _all(tf, Dataset.counter(1.0, 0.5, tf.float32).take(3)),
        experimental.at(words.batch(2), 1),
        [words.take(1).fingerprint() == words.take(count).fingerprint() for count in (1, 2)],
        table.lookup(tf.constant(["c", "z"])),
        tf.constant([merged.deterministic, merged.autotune.cpu_budget == 3, merged.autotune.enabled is None]),
    ]


def stored_datasets(tf, jit):
    def source(offset):
        return tf.data.Dataset.range(5).map(
            lambda x: (x + offset, tf.ragged.range([x]), tf.sparse.from_dense([x]))
        )

    with tempfile.TemporaryDirectory() as scratch:
        saved, cache, snapshot = (str(Path(scratch, name)) for name in "abc")
        source(0).save(saved, "GZIP", lambda x, *_: x % 2)
        loaded = tf.data.Dataset.load(
            saved, compression="GZIP", reader_func=lambda x: x.flat_map(lambda y: y)
        )
        cached = [_all(tf, source(offset).cache(cache)) for offset in (0, 7)]
        return _all(tf, loaded), cached, [_all(tf, source(offset).snapshot(snapshot)) for offset in (0, 0, 7)]


def errors_of_datasets(tf, jit):
    Dataset = tf.data.Dataset
    uneven = Dataset.range(1, 4).map(tf.range)
    while_reading = [
        lambda: list(uneven.batch(2)),
        lambda: list(uneven.padded_batch(3, [2])),
        lambda: list(Dataset.range(3).apply(tf.data.experimental.assert_cardinality(2))),
        lambda: list(Dataset.from_generator(lambda: [[1, 2]], tf.int32, [3])),
        lambda: list(Dataset.from_generator(lambda: (1 / 0 for _ in "a"), tf.int32)),
        lambda: Dataset.range(2).get_single_element(),
        lambda: Dataset.range(2).batch(0),
        lambda: Dataset.range(2).shuffle(0),
        lambda: Dataset.range(2).shard(2, 2),
        lambda: Dataset.range(2).window(0),
        lambda: Dataset.range(0, 2, 0),
        lambda: iter(Dataset.range(0)).get_next(),
        lambda: tf.experimental.Optional.empty(tf.TensorSpec([])).get_value(),
    ]
    while_building = [
        ("ValueError", lambda: Dataset.from_tensor_slices(([1, 2], [3]))),
        ("ValueError", lambda: Dataset.from_tensor_slices(1)),
        ("ValueError", lambda: Dataset.range(2).filter(lambda x: x)),
        ("ValueError", lambda: Dataset.range(2).unbatch()),
        ("ValueError", lambda: Dataset.range(2, name="a b")),
        ("TypeError", lambda: Dataset.range(2).map(lambda x: object())),
        ("TypeError", lambda: Dataset.range(2).concatenate(Dataset.from_tensors(1.0))),
        ("TypeError", lambda: Dataset.zip([Dataset.range(2)])),
        ("TypeError", lambda: Dataset.range(2).reduce(0, lambda a, b: b)),
        ("TypeError", lambda: len(Dataset.range(2).repeat())),
    ]
    codes = [_code(tf, run) for run in while_reading]
    return tf.constant(codes), tf.constant([_raises(name, run) for name, run in while_building])


def iterators_in_sessions(tf, jit):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        count, handle = v1.placeholder(tf.int64, []), v1.placeholder(tf.string, [])
        once = v1.data.Dataset.range(4).map(lambda x: x * x).batch(3).make_one_shot_iterator()
        again = v1.data.make_initializable_iterator(v1.data.Dataset.range(count).shuffle(9, 1).batch(9))
        either = v1.data.Iterator.from_string_handle(handle, tf.int64, [None]).get_next()
        shared = v1.data.Iterator.from_structure(once.output_types, once.output_shapes)
        first, second = once.get_next(), again.get_next()
        codes = [_code(tf, lambda: session.run(second))]
        values = [session.run(first), session.run(either, {handle: session.run(once.string_handle())})]
        codes.append(_code(tf, lambda: session.run(first)))
        for length in (3, 5, 5):
            session.run(again.initializer, {count: length})
            values.append(session.run(second))
        session.run(shared.make_initializer(tf.data.Dataset.range(7, 9).batch(2)))
        values.append(session.run(shared.get_next()))
    return list(map(tf.constant, [*values, codes]))


def older_dataset_ops(tf, jit):
    ops, one, two = tf.raw_ops, np.int64(1), np.int64(2)
    scalars, vectors = ({"output_types": [tf.int64], "output_shapes": [shape]} for shape in ([], [None]))

    def traced(function):
        return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64))

    def elements(variant, shape=()):
        dataset = tf.data.experimental.from_variant(variant, tf.TensorSpec(shape, tf.int64))
        return list(dataset)

    source = {"input_dataset": tf.data.Dataset.range(5)._variant_tensor}
    calling, passing = {**source, "other_arguments": []}, {**source, **scalars}
    square = {**calling, "f": traced(lambda x: x * x)}
    cycling = {**calling, **scalars, "cycle_length": two, "block_length": one}
    cycling["f"] = traced(lambda n: tf.data.Dataset.range(n)._variant_tensor)
    buffers, seeds = {"buffer_output_elements": one, "prefetch_input_elements": one}, {"seed": 1, "seed2": 2}
    of_scalars = [
        ops.ParallelMapDataset(**square, num_parallel_calls=2, **scalars),
        ops.ParallelInterleaveDatasetV2(**cycling, num_parallel_calls=2),
        ops.ParallelInterleaveDatasetV3(**cycling, num_parallel_calls=2),
        ops.ParallelInterleaveDataset(**cycling, sloppy=False, **buffers),
        ops.LegacyParallelInterleaveDatasetV2(**cycling, **buffers),
        ops.ShuffleDataset(**passing, buffer_size=5, **seeds),
        ops.TakeDataset(input_dataset=ops.RandomDataset(**seeds, **scalars), count=3, **scalars),
        ops.CacheDataset(**passing, filename=""),
        ops.ModelDataset(**passing),
        ops.FinalizeDataset(**passing),
        ops.OptimizeDataset(**passing, optimizations=["noop_elimination"]),
        ops.RewriteDataset(**passing, rewrite_name="replicate_on_split"),
        ops.PrivateThreadPoolDataset(**passing, num_threads=1),
        ops.MaxIntraOpParallelismDataset(**passing, max_intra_op_parallelism=1),
    ]
    of_vectors = [
        ops.ParallelBatchDataset(
            **source, batch_size=2, num_parallel_calls=2, drop_remainder=True, **vectors
        ),
        ops.MapAndBatchDataset(**square, batch_size=2, num_parallel_calls=2, drop_remainder=False, **vectors),
    ]
    handle, deleter = ops.AnonymousIteratorV2(**scalars)
    firsts = []
    for iterator in (handle, ops.AnonymousIterator(**scalars)):
        ops.MakeIterator(dataset=of_scalars[0], iterator=iterator)
        saved = ops.SerializeIterator(resource_handle=iterator)
        firsts += ops.IteratorGetNextSync(iterator=iterator, **scalars)
        ops.DeserializeIterator(resource_handle=iterator, serialized=saved)
        firsts += ops.IteratorGetNext(iterator=iterator, **scalars)
    ops.DeleteIterator(handle=handle, deleter=deleter)
    return (
        list(map(elements, of_scalars)),
        [elements(x, [None]) for x in of_vectors],
        firsts,
        ops.GetOptions(**source),
    )
