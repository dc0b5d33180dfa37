"""Seeded random input pipelines, which either library can build, and what reading one shows.

Between stages an element is one int64 tensor. A stage may pass through other structures on its way.
"""

import random

import numpy as np

GLOBAL_SEED = 11
MOST_ELEMENTS = 400


class Builder:
    def __init__(self, tf, seed):
        self.tf, self.Dataset, self.random = tf, tf.data.Dataset, random.Random(seed)
        self.stages = []
        # A pass that is cut short may have been read ahead, and so have used up later passes' seeds.
        self.reshuffles = self.reopens = self.fails = False

    def number(self, low, high):
        return self.random.randint(low, high)

    def flag(self):
        return self.random.random() < 0.5

    def calls(self):
        return self.random.choice([None, None, 2, self.tf.data.AUTOTUNE])

    def build(self):
        dataset = self.source()
        for _ in range(self.number(1, 5)):
            stage = self.random.choice(STAGES)
            if (following := stage(self, dataset)) is not None:
                self.stages.append(stage.__name__)
                dataset = following
        self.stages.append((ending := self.random.choice(ENDINGS)).__name__)
        return ending(self, dataset)

    def source(self):
        count, kind = self.random.choice([0, 1, 7, 12, 30, 100]), self.number(0, 5)
        values = np.array([self.number(0, 50) for _ in range(count)], np.int64)
        self.stages.append(f"source {kind} of {count}")
        if kind == 0:
            return self.Dataset.range(self.number(0, 3), count, self.number(1, 2))
        if kind == 1:
            return self.Dataset.from_generator(
                values.__iter__, output_signature=self.tf.TensorSpec([], "int64")
            )
        if kind == 2:
            return self.Dataset.random(self.number(0, 9)).take(count).map(lambda x: x % 50)
        if kind == 3:
            return self.Dataset.counter(self.number(0, 3), 2).take(count)
        return self.Dataset.from_tensor_slices(values)

    def total(self, x):
        return self.tf.reduce_sum(x)

    def scalars(self, dataset):
        return dataset if dataset.element_spec.shape.rank == 0 else dataset.map(self.total)

    def vectors(self, dataset):
        return dataset.map(lambda x: self.tf.range(self.total(x) % 5) + self.total(x))

    @property
    def may_cut(self):
        return not (self.reshuffles and self.reopens)


def shuffle(b, dataset):
    varies, seed = b.random.random() < 0.75, b.random.choice([None, 0, 3, 2**40])
    b.reshuffles |= varies
    return dataset.shuffle(b.random.choice([1, 3, 10, 1000]), seed, varies)


def repeat(b, dataset):
    b.reopens = True
    count = b.number(0, 3)
    return dataset.repeat(count or int("shuffle" in b.stages))  # TensorFlow fails on none of a shuffle.


def endless(b, dataset):
    if not (b.reshuffles or b.fails):
        return dataset.repeat().take(b.number(0, 40))
    return None


def take(b, dataset):
    return dataset.take(b.number(-1, 20)) if b.may_cut else None


def skip(b, dataset):
    return None if b.fails else dataset.skip(b.number(0, 9))


def shard(b, dataset):
    count = b.number(1, 4)
    return None if b.fails else dataset.shard(count, b.number(0, count - 1))


def arithmetic(b, dataset):
    factor = b.number(2, 5)
    return dataset.map(lambda x: (x * factor + 1) % 53, b.calls())


def failing(b, dataset):
    if b.reshuffles or b.reopens:
        return None
    b.fails, modulus = True, b.number(3, 9)
    return dataset.map(lambda x: x + 0 * (100 // (x % modulus)), b.calls())


def ignore_errors(b, dataset):
    b.fails = False
    return dataset.ignore_errors()


def select(b, dataset):
    modulus = b.number(2, 4)
    return dataset.filter(lambda x: b.total(x) % modulus != 0)


def take_while(b, dataset):
    return dataset.take_while(lambda x: b.total(x) % 17 != 16) if b.may_cut else None


def batch(b, dataset):
    if not dataset.element_spec.shape.is_fully_defined():
        return None
    return dataset.batch(b.number(1, 9), b.flag())


def unbatch(b, dataset):
    return dataset.unbatch() if dataset.element_spec.shape.rank else None


def rebatch(b, dataset):
    if dataset.element_spec.shape.rank != 1 or b.fails:
        return None
    return dataset.rebatch(b.random.choice([2, 5, [1, 3]]), b.flag())


def padded_batch(b, dataset):
    shape = b.random.choice([None, [None], [6]])
    return b.vectors(dataset).padded_batch(b.number(1, 4), shape, np.int64(b.number(0, 1)), b.flag())


def bucket(b, dataset):
    options = {"pad_to_bucket_boundary": b.flag(), "drop_remainder": b.flag()}
    return b.vectors(dataset).bucket_by_sequence_length(b.tf.size, [2, 5], [3, 2, 4], **options)


def concatenate(b, dataset):
    b.reopens = True
    other = dataset if b.flag() else b.source()
    return b.scalars(dataset).concatenate(b.scalars(other))


def pair(b, dataset):
    if not b.may_cut:
        return None
    both = b.Dataset.zip({"a": dataset, "b": (b.source(),)})
    if b.flag() and dataset.element_spec.shape.is_fully_defined():
        both = shuffle(b, both).batch(3).unbatch()
    return both.map(lambda x: x["a"] + x["b"][0])


def count(b, dataset):
    return dataset.enumerate(b.number(0, 5)).map(lambda k, x: k + x)


def scan(b, dataset):
    return dataset.scan(np.int64(1), lambda state, x: ((state + b.total(x)) % 31, x + state))


def unique(b, dataset):
    return b.scalars(dataset).unique()


def flat_map(b, dataset):
    return dataset.flat_map(lambda x: b.Dataset.range(b.total(x) % 4).map(lambda y: y + b.total(x)))


def interleave(b, dataset):
    if b.fails:
        return None

    def inner(x):
        return b.Dataset.from_tensors(x).repeat(b.total(x) % 5)

    return dataset.interleave(inner, b.number(2, 4), b.number(1, 3), b.calls())


def window(b, dataset):
    if b.fails:
        return None
    windows = b.scalars(dataset).window(b.number(1, 4), b.number(1, 5), b.number(1, 2), b.flag())
    return (shuffle(b, windows) if b.flag() else windows).flat_map(lambda x: x.batch(9))


def group_by_window(b, dataset):
    return b.scalars(dataset).group_by_window(lambda x: x % 3, lambda _, x: x.batch(2), b.number(1, 4))


def group_by_reducer(b, dataset):
    if b.fails:
        return None
    reducer = b.tf.data.experimental.Reducer(lambda key: key, lambda s, x: s + x, lambda s: s % 50)
    return b.scalars(dataset).apply(b.tf.data.experimental.group_by_reducer(lambda x: x % 4, reducer))


def sample(b, dataset):
    stops, varies = b.flag() and b.may_cut, b.flag() and not b.reopens
    b.reshuffles |= varies
    weights = b.random.choice([None, [0.3, 0.7], [1.0, 0.0]])
    return b.Dataset.sample_from_datasets(
        [b.scalars(dataset), b.source()], weights, b.number(0, 5), stops, varies
    )


def choose(b, dataset):
    choices = b.Dataset.range(40).map(lambda k: k * k % 3 % 2)
    return (
        b.Dataset.choose_from_datasets([b.scalars(dataset), b.source()], choices, b.flag())
        if b.may_cut
        else None
    )


def cache(b, dataset):
    """Whether a pass that is cut short fills it would depend on how far that was read ahead."""
    return None if b.reshuffles or b.fails else dataset.cache()


def prefetch(b, dataset):
    return dataset.prefetch(b.random.choice([0, 1, 4, b.tf.data.AUTOTUNE]))


def plain(b, dataset):
    return dataset


def nested(b, dataset):
    return dataset.map(lambda x: {"x": x, "rest": (None, b.tf.strings.as_string(b.total(x)))}).repeat(2)


def ragged(b, dataset):
    batches = b.vectors(dataset).ragged_batch(b.number(1, 4))
    return b.random.choice([batches, batches.unbatch(), batches.batch(2), batches.unbatch().batch(3)])


def sparse(b, dataset):
    batches = b.vectors(dataset).sparse_batch(b.number(1, 4), [6])
    return b.random.choice([batches, batches.unbatch(), batches.batch(2)])


STAGES = [
    *(shuffle, shuffle, shuffle, repeat, repeat, endless, take, skip, shard, arithmetic, arithmetic, failing),
    *(ignore_errors, select, take_while, batch, batch, unbatch, rebatch, padded_batch, bucket, concatenate),
    *(pair, count, scan, unique, flat_map, interleave, window, group_by_window, group_by_reducer, sample),
    *(choose, cache, prefetch),
]
ENDINGS = [plain, plain, plain, plain, nested, ragged, sparse]


def pipeline(tf, seed):
    """The dataset, and the names of its stages."""
    tf.random.set_seed(GLOBAL_SEED)
    try:
        builder = Builder(tf, seed)
        return builder.build(), builder.stages
    finally:
        tf.random.set_seed(None)


def as_lists(tf, element):
    parts = tf.nest.flatten(element, expand_composites=True)
    return [None if x is None else [list(x.shape), np.asarray(x).astype(str).ravel().tolist()] for x in parts]


def read(tf, iterator, most=MOST_ELEMENTS):
    """The elements as lists, and for each one that fails, its error's code."""
    found = []
    while len(found) < most:
        try:
            found.append(as_lists(tf, next(iterator)))
        except StopIteration:
            break
        except tf.errors.OpError as error:
            found.append(int(error.error_code))
    return found


def described(tf, spec):
    def leaf(x):
        return [type(x).__name__, *([x.dtype.name, x.shape.as_list()] if hasattr(x, "dtype") else [])]

    return list(map(leaf, tf.nest.flatten(spec)))


def outcome(tf, dataset):
    """Its spec, its cardinality and two passes. The first is read to its end, which settles the second."""
    first = read(tf, iter(dataset), 100 * MOST_ELEMENTS)[:MOST_ELEMENTS]
    return [described(tf, dataset.element_spec), int(dataset.cardinality()), first, read(tf, iter(dataset))]
