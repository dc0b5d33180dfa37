"""Small programs about modules, checkpoints and tables. Each takes `tf` or `tr`, and an empty folder."""

import collections
import gc
import os
from pathlib import Path

import numpy as np

from tailrace.core import protos

RECORDING = Path(__file__).parents[1] / "saving/recorded/training.json"
PROGRAMS = {}
Point = collections.namedtuple("Point", "x y")


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def values(*variables):
    arrays = [np.asarray(variable.numpy()) for variable in variables]
    return [(array.astype(str) if array.dtype.kind in "OS" else array).tolist() for array in arrays]


def outcome(action, *kinds):
    """Whether it succeeds, or which of these errors it raises."""
    try:
        action()
    except kinds as error:
        return next(kind.__name__ for kind in kinds if isinstance(error, kind))
    return "ok"


def checks(status):
    status.expect_partial()
    names = ("assert_nontrivial_match", "assert_existing_objects_matched", "assert_consumed")
    return [outcome(getattr(status, name), AssertionError) for name in names]


def module(tf, **attributes):
    made = tf.Module()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def tangle(tf, start):
    """Every kind of child, with shared variables and a cycle. Its variables count up from `start`."""
    numbers = iter(range(start, start + 100))

    def new(trainable=True):
        return tf.Variable(float(next(numbers)), trainable=trainable)

    shared, inner = new(), module(tf, w=new(), frozen=new(False), deeper=module(tf, w=new()))
    root = module(
        tf,
        z=new(),
        inner=inner,
        listed=[new(), 3, [shared, "text"], module(tf, w=new())],
        mapped={"b/c": new(), "a.b": (new(), 1), "empty": []},
        point=Point(new(), 2),
        numbers=(1, 2),
        a=shared,
        _hidden=new(),
    )
    inner.parent = root
    return root


def layout(tf, prefix):
    reader = tf.train.load_checkpoint(prefix)
    graph = protos.TrackableObjectGraph.FromString(reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH"))
    nodes = [
        [
            [[child.local_name, child.node_id] for child in node.children],
            [[x.name, x.full_name, x.checkpoint_key] for x in node.attributes],
            node.has_checkpoint_values.value,
        ]
        for node in graph.nodes
    ]
    return nodes, tf.train.list_variables(prefix)


@program
def order_of_members(tf, folder):
    root = tangle(tf, 0)
    lists = root.variables, root.trainable_variables, root.non_trainable_variables, root.inner.variables
    return [values(*variables) for variables in lists], values(*[x.w for x in root.submodules])


@program
def module_names(tf, folder):
    classes = [type(name, (tf.Module,), {}) for name in ("Plain", "MyLSTMCell2D", "_Hidden", "a_B")]
    wrong = [outcome(lambda name=name: tf.Module(name), ValueError) for name in ("a b", "1a", "", "a/b")]
    return [cls().name for cls in classes], tf.Module("given").name, wrong


@program
def name_scopes(tf, folder):
    class Layer(tf.Module):
        @tf.Module.with_name_scope
        def build(self):
            return tf.Variable(1.0, name="w")

    outer = Layer("outer")
    with outer.name_scope as scope:
        inner = Layer()
    with tf.name_scope("elsewhere"):
        return scope, outer.build().name, inner.build().name, tf.Variable(1, name="v").name


@program
def object_graph(tf, folder):
    return layout(tf, tf.train.Checkpoint(model=tangle(tf, 0), b=tf.Variable([1, 2])).save(f"{folder}/c"))


@program
def object_graph_of_a_root(tf, folder):
    root = module(tf, w=tf.Variable(1.0, name="named"))
    return layout(tf, tf.train.Checkpoint(root, extra=tf.Variable("text")).save(f"{folder}/c"))


@program
def round_trip(tf, folder):
    prefix = tf.train.Checkpoint(model=tangle(tf, 0)).save(f"{folder}/c")
    checkpoint = tf.train.Checkpoint(model=tangle(tf, 50))
    status = checkpoint.restore(prefix)
    again = checkpoint.save(f"{folder}/c")
    return checks(status), values(*checkpoint.model.variables), os.path.basename(again)


@program
def root_and_keywords_are_alike(tf, folder):
    prefix = tf.train.Checkpoint(a=tf.Variable(1), b=tf.Variable(2)).save(f"{folder}/c")
    root, b = module(tf, a=tf.Variable(0)), tf.Variable(0)
    checkpoint = tf.train.Checkpoint(root, b=b)
    return checks(checkpoint.restore(prefix)), values(root.a, b, checkpoint.save_counter)


@program
def a_root_is_read_by_keywords(tf, folder):
    saved, variable = tf.Variable([1, 2]), tf.Variable([0, 0])
    prefix = tf.train.Checkpoint(module(tf, v=saved)).write(f"{folder}/c")
    return checks(tf.train.Checkpoint(v=variable).read(prefix)), values(variable)


@program
def matching_follows_the_graph_and_not_the_keys(tf, folder):
    shared = tf.Variable(7.0)
    prefix = tf.train.Checkpoint(short=shared, model=module(tf, layers=[shared])).write(f"{folder}/c")
    model = module(tf, layers=(tf.Variable(0.0),))
    return checks(tf.train.Checkpoint(model=model).read(prefix)), values(*model.layers)


@program
def partial_matches(tf, folder):
    prefix = tf.train.Checkpoint(a=tf.Variable(1), b=tf.Variable(2)).write(f"{folder}/c")
    results = []
    for names in ("a", "ab", "abc", "c"):
        variables = {name: tf.Variable(0) for name in names}
        status = tf.train.Checkpoint(**variables).read(prefix).expect_partial()
        results.append([checks(status), values(*variables.values())])
    return results, checks(tf.train.Checkpoint(a=tf.Variable(0)).restore(None))


@program
def variables_made_later(tf, folder):
    def new(x):
        return tf.Variable(x)

    saved = module(tf, w=new(1), layers=[module(tf, w=new(2)), new(3)], named={"k": new(4)}, more=[new(5)])
    prefix = tf.train.Checkpoint(model=saved).write(f"{folder}/c")
    model = module(tf, layers=[], named={})
    tf.train.Checkpoint(model=model).read(prefix).expect_partial()
    gc.collect()  # Neither the Checkpoint nor the status is needed any more.
    model.w = new(0)
    model.layers.append(tf.Module())
    model.layers[0].w = new(0)
    early = new(0)
    early.assign(early + 9)
    model.layers.append(early)
    model.named["k"] = new(0)
    model.named["k"].assign_add(10)
    model.more = []
    model.more.append(new(0))
    return values(model.w, model.layers[0].w, early, model.named["k"], *model.more)


@program
def variables_made_while_tracing(tf, folder):
    class Lazy(tf.Module):
        def __init__(self, initial):
            self.initial, self.w, self.biases = initial, None, []

        @tf.function
        def __call__(self, x):
            if self.w is None:
                self.w = tf.Variable(self.initial)
                self.biases.append(tf.Variable(self.initial))
            return x * self.w + self.biases[0]

    saved, model = Lazy(3.0), Lazy(0.0)
    saved(tf.constant(1.0))
    status = tf.train.Checkpoint(model).restore(tf.train.Checkpoint(saved).save(f"{folder}/c"))
    return checks(status), values(model(tf.constant(2.0))), checks(status)


@program
def a_replacement_keeps_its_values(tf, folder):
    saved = module(tf, head=module(tf, w=tf.Variable(1)), other=tf.Variable(2))
    model = module(tf, head=module(tf, w=tf.Variable(0)))
    tf.train.Checkpoint(model).read(tf.train.Checkpoint(saved).write(f"{folder}/c")).expect_partial()
    model.head = module(tf, w=tf.Variable([5, 6]))
    return values(model.head.w)


@program
def the_newest_restore_wins(tf, folder):
    first = tf.train.Checkpoint(a=tf.Variable(1), b=tf.Variable(1)).write(f"{folder}/first")
    second = tf.train.Checkpoint(a=tf.Variable(2)).write(f"{folder}/second")
    checkpoint = tf.train.Checkpoint()
    checkpoint.read(first).expect_partial()
    checkpoint.read(second).expect_partial()
    checkpoint.a, checkpoint.b = tf.Variable(0), tf.Variable(0)
    return values(checkpoint.a, checkpoint.b)


@program
def the_shape_may_be_open(tf, folder):
    prefix = tf.train.Checkpoint(v=tf.Variable([1, 2, 3])).write(f"{folder}/c")
    variable = tf.Variable([0], shape=[None])
    tf.train.Checkpoint(v=variable).read(prefix)
    return values(variable)


@program
def writing_from_a_function(tf, folder):
    variable = tf.Variable(1.0)
    checkpoint = tf.train.Checkpoint(v=variable)

    @tf.function
    def step(prefix):
        variable.assign_add(1.0)
        checkpoint.write(prefix)
        variable.assign_add(10.0)

    for name in "ab":
        step(tf.constant(f"{folder}/{name}"))
    return [(checks(checkpoint.read(f"{folder}/{name}")), values(variable)) for name in "ab"]


@program
def mistakes(tf, folder):
    new, Checkpoint = tf.Variable, tf.train.Checkpoint
    prefix = Checkpoint(v=new([1.0, 2.0])).write(f"{folder}/c")
    held = Checkpoint(v=new(1))
    return [
        outcome(action, ValueError, NotImplementedError, tf.errors.NotFoundError)
        for action in (
            lambda: Checkpoint(v=3),
            lambda: Checkpoint("text"),
            lambda: Checkpoint(module(tf, v=new(1)), v=new(2)),
            lambda: Checkpoint(v={1: new(1)}).write(f"{folder}/d"),
            lambda: Checkpoint(v={1: 2}).write(f"{folder}/d"),
            lambda: Checkpoint(v=new([1.0])).read(prefix),
            lambda: held.restore(f"{folder}/absent"),
            tf.function(lambda: held.save(f"{folder}/e"), autograph=False),
            lambda: tf.train.CheckpointManager(held, folder, 0),
            lambda: tf.train.CheckpointManager(held, folder, 1, checkpoint_interval=2),
        )
    ]


def _folder_state(tf, manager):
    state = tf.train.get_checkpoint_state(manager.directory)
    paths = [manager.latest_checkpoint, tf.train.latest_checkpoint(manager.directory)]
    lists = paths, manager.checkpoints, state.all_model_checkpoint_paths
    names = [[os.path.relpath(path, manager.directory) for path in paths] for paths in lists]
    return names, sorted(os.listdir(manager.directory))


@program
def the_manager(tf, folder):
    variable, seen = tf.Variable(0), [tf.train.latest_checkpoint(folder)]
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(v=variable), folder, max_to_keep=2)
    seen.append([manager.latest_checkpoint, manager.restore_or_initialize()])
    for number in (None, None, None, 2, tf.Variable(40), None):
        variable.assign_add(1)
        manager.save(number)
        seen.append(_folder_state(tf, manager))
    resumed = tf.train.Checkpoint(v=tf.Variable(0))
    manager = tf.train.CheckpointManager(resumed, folder, max_to_keep=1, checkpoint_name="next")
    seen.append([os.path.basename(manager.restore_or_initialize()), values(resumed.v)])
    manager.save()
    return seen, _folder_state(tf, manager)


@program
def the_manager_waits_for_its_interval(tf, folder):
    step, calls = tf.Variable(0), []
    manager = tf.train.CheckpointManager(
        tf.train.Checkpoint(step=step),
        folder,
        None,
        step_counter=step,
        checkpoint_interval=3,
        init_fn=lambda: calls.append("init"),
    )
    manager.restore_or_initialize()
    for _ in range(8):
        step.assign_add(1)
        calls.append(manager.save() is not None)
    return calls, [manager.save(check_interval=False) is not None for _ in range(2)]


@program
def static_tables(tf, folder):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.5, 2.5]), -1.0)
    keys = tf.constant([["b", "c"], ["a", ""]])
    traced = tf.function(table.lookup, input_signature=[tf.TensorSpec([None, 2], tf.string)])
    sparse = table.lookup(tf.SparseTensor([[0], [3]], tf.constant(["b", "c"]), [5]))
    ragged = table[tf.RaggedTensor.from_row_splits(tf.constant(["a", "b", "c"]), [0, 1, 3])]
    shape = traced.get_concrete_function().outputs[0].shape.as_list()
    exported = sorted(zip(*values(*table.export()), strict=True))
    return values(table[keys], traced(keys), table.size(), sparse.values), ragged.to_list(), shape, exported


@program
def tables_from_files(tf, folder):
    with open(path := f"{folder}/words", "w") as file:
        file.write("a,7\nb,8\nc,9\n")
    lookup, index = tf.lookup, tf.lookup.TextFileIndex
    lines = lookup.TextFileInitializer(
        path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER, vocab_size=2, value_index_offset=5
    )
    columns = lookup.TextFileInitializer(path, tf.int64, 1, tf.string, 0, delimiter=",")
    return values(
        lookup.StaticHashTable(lines, -1)[tf.constant(["b,8", "c,9"])],
        lookup.StaticHashTable(columns, "?")[tf.constant([9, 1], tf.int64)],
    )


@program
def vocabularies(tf, folder):
    new, pairs = tf.lookup.StaticVocabularyTable, tf.lookup.KeyValueTensorInitializer
    words = new(pairs(["a", "b"], [0, 1], value_dtype=tf.int64), 7)
    numbers = new(pairs([10, 20], [1, 0], tf.int64, tf.int64), 7, lookup_key_dtype=tf.int32)
    text = tf.constant(["b", "x", "yy", ""])
    found = (
        words[text],
        tf.function(words.lookup)(text),
        numbers[tf.constant([20, -3, 4])],
        new(None, 5)[text],
    )
    return values(*found, words.size())


@program
def mutable_tables(tf, folder):
    def new():
        return tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, -1.0])

    table, keys = new(), tf.constant(["a", "b", "c"])

    @tf.function
    def change():
        table.insert(keys[:2], [[1.0, 2.0], [3.0, 4.0]])
        table.remove(keys[:1])
        return table.lookup(keys, [5.0, 6.0])

    changed = change()
    prefix = tf.train.Checkpoint(now=table, later=table, empty=new()).write(f"{folder}/c")
    checkpoint, late = tf.train.Checkpoint(now=new(), empty=new()), tf.train.Checkpoint()
    checkpoint.empty.insert(keys[:1], [[9.0, 9.0]])
    statuses = checks(checkpoint.read(prefix))
    late.read(prefix).expect_partial()
    late.later = new()
    found = values(changed, checkpoint.now[keys], checkpoint.empty.size(), late.later[keys])
    return found, statuses, layout(tf, prefix)


@program
def mistakes_with_tables(tf, folder):
    lookup, pairs = tf.lookup, tf.lookup.KeyValueTensorInitializer
    return [
        outcome(action, tf.errors.NotFoundError, tf.errors.FailedPreconditionError, kind)
        for kind, action in (
            (TypeError, lambda: lookup.StaticHashTable(pairs(["a"], [1]), 0)[tf.constant(1)]),
            (ValueError, lambda: lookup.StaticHashTable(pairs(["a"], [1]), [0, 0])),
            (ValueError, lambda: lookup.StaticHashTable(pairs(["a", "a"], [1, 2]), 0)),
            (TypeError, lambda: lookup.StaticVocabularyTable(pairs(["a"], [1]), 1)),
            (ValueError, lambda: lookup.StaticVocabularyTable(None, 0)),
            (ValueError, lambda: lookup.TextFileInitializer("f", tf.string, -1, tf.int64, -1)),
            (ValueError, lambda: lookup.TextFileInitializer("f", tf.string, -2, tf.int64, -1, vocab_size=0)),
            (
                ValueError,
                lambda: lookup.StaticHashTable(
                    lookup.TextFileInitializer(f"{folder}/absent", tf.string, -2, tf.int64, -1), 0
                ),
            ),
        )
    ]
