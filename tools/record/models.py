"""Save small models with TensorFlow into tests/models/recorded, with its answers to a few calls.

Each folder has `model` and calls.json. A call names a signature, or tensors to feed and fetch;
the calls are made in order on one loaded model, so that state carries over.
"""

import contextlib
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from tests.support.cases import noise
from tests.support.models import RECORDED, encode
from tools.oracle import split_cpu, tf

v1 = tf.compat.v1
BUILDERS = {}


def model(build):
    BUILDERS[build.__name__] = build
    return build


def function(*specs):
    return tf.function(input_signature=specs, autograph=False)


def spec(name, shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype, name)


def answer(run):
    try:
        return {"outputs": {key: encode(np.asarray(x)) for key, x in run().items()}}
    except tf.errors.OpError as error:
        return {"error": type(error).__name__}


def save_module(root, signatures, calls, options=None):
    tf.saved_model.save(root, "model", signatures=signatures, options=options)
    loaded = tf.saved_model.load("model")
    return [
        {"signature": name, "inputs": {key: encode(x) for key, x in inputs.items()}}
        | answer(lambda: loaded.signatures[name](**tf.nest.map_structure(tf.constant, inputs)))  # noqa: B023
        for name, inputs in calls
    ]


@contextlib.contextmanager
def v1_session():
    """TF1 as it was: reference variables, and control flow made of Switch and Merge."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.variable_scope("", use_resource=False), v1.Session() as session:
        v1.set_random_seed(0)
        yield session
    v1.enable_control_flow_v2()


def run_graph(session, fetches, feeds, targets=()):
    names = [x.name for x in fetches]
    return {
        "fetches": names,
        "targets": [op.name for op in targets],
        "inputs": {x.name: encode(np.asarray(value, x.dtype.as_numpy_dtype)) for x, value in feeds.items()},
    } | answer(lambda: dict(zip(names, session.run([fetches, list(targets)], feeds)[0], strict=True)))


def write_graph(session):
    Path("model").write_bytes(session.graph.as_graph_def().SerializeToString())


@model
def counter():
    root = tf.Module()
    root.count, root.scale = (
        tf.Variable(10, trainable=False, name="count"),
        tf.Variable([2.0, 3.0], name="scale"),
    )

    @function(spec("x", [None, 2]))
    def step(x):
        before = root.count.read_value()
        root.count.assign_add(1)
        return {
            "before": before,
            "after": root.count + 0,
            "y": tf.tanh(x * root.scale) * tf.cast(before, tf.float32),
        }

    @function(spec("scale", [2]))
    def rescale(scale):
        return {"scale": root.scale.assign(scale)}

    x = {"x": noise(3, 2)}
    calls = [("serving_default", x)] * 3 + [("rescale", {"scale": noise(2)})] + [("serving_default", x)] * 6
    return save_module(root, {"serving_default": step, "rescale": rescale}, calls)


@model
def recurrent():
    root = tf.Module()
    root.table, root.w = tf.Variable(noise(11, 6)), tf.Variable(noise(12, 6) / 3)

    @function(spec("ids", [None, None], tf.int32))
    def encode_ids(ids):
        def cell(h, x):
            h = tf.tanh(tf.concat([x, h], 1) @ root.w)
            return tf.cond(tf.reduce_sum(h) > 0, lambda: h, lambda: h * 0.5)

        steps = tf.transpose(tf.gather(root.table, ids), [1, 0, 2])
        return {"states": tf.scan(cell, steps, tf.zeros([tf.shape(ids)[0], 6]))}

    batches = [abs(noise(*shape, dtype="int32")) % 11 for shape in [(2, 5), (2, 5), (1, 9), (2, 5)]]
    return save_module(
        root, encode_ids, [("serving_default", {"ids": ids}) for ids in [*batches, batches[0] + 11]]
    )


@model
def vocabulary():
    Path("words.txt").write_text("the\ncat\nsat\n")
    root = tf.Module()
    columns = tf.string, tf.lookup.TextFileIndex.WHOLE_LINE, tf.int64, tf.lookup.TextFileIndex.LINE_NUMBER
    root.table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", *columns), 3)
    root.text, root.vectors = tf.saved_model.Asset("words.txt"), tf.Variable(noise(4, 5))

    @function(spec("words", [None], tf.string))
    def embed(words):
        vectors = tf.nn.softmax(tf.gather(root.vectors, root.table.lookup(words)) * 2)
        return {"vectors": vectors, "text": tf.io.read_file(root.text)}

    words = np.array([b"cat", b"dog", b"the"], object)
    return save_module(root, embed, [("serving_default", {"words": words})] * 3)


@model
def partitioned_v1():
    with v1_session() as session:
        x = v1.placeholder(tf.float32, [None, 7], "x")
        w = v1.get_variable("w", [7, 3], partitioner=v1.fixed_size_partitioner(3))
        offset = v1.Variable([0.0], collections=[v1.GraphKeys.LOCAL_VARIABLES], name="offset")
        y = tf.nn.relu(x @ tf.convert_to_tensor(w)) + offset
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder("model")
        signatures = {"predict": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        main_op = tf.group(offset.assign([5.0]))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=main_op)
        builder.save(as_text=True)
        session.run(main_op)
        call = {"signature": "predict", "inputs": {"x": encode(noise(2, 7))}}
        return [call | answer(lambda: session.run({"y": y}, {x: noise(2, 7)}))] * 3


@model
def training_v1():
    """A .meta file with its checkpoint, trained further through a loop's gradient."""
    with v1_session() as session:
        x, w = v1.placeholder(tf.float32, [None, 2, 3], "x"), v1.get_variable("w", [3, 3])
        states = tf.scan(lambda h, item: tf.tanh(h @ w + item), x, tf.zeros([2, 3]))
        loss = tf.reduce_mean(tf.square(states), name="loss")
        train = v1.train.MomentumOptimizer(0.5, 0.9).minimize(loss)
        session.run(v1.global_variables_initializer())
        v1.train.Saver(save_relative_paths=True).save(session, "model/trained")
        feeds = {x: noise(4, 2, 3)}
        step = lambda: [run_graph(session, [], feeds, [train]), run_graph(session, [loss, w.value()], feeds)]  # noqa: E731
        return [call for _ in range(3) for call in step()]


@model
def conditionals_v1():
    with v1_session() as session:
        x, p, q = (
            v1.placeholder(*args) for args in [(tf.float32, [3], "x"), (tf.bool, [], "p"), (tf.bool, [], "q")]
        )
        hits, inside = v1.Variable(0, name="hits"), []

        def both():
            inside.append(tf.exp(x))
            with tf.control_dependencies([hits.assign_add(1)]):
                return inside[0] + 1, tf.cond(q, lambda: inside[0] * x, lambda: -x)

        a, b = tf.cond(p, both, lambda: (x, tf.ones(3)))
        again = tf.cond(p, lambda: a * b, lambda: a - b)
        case = tf.case([(q, lambda: x + 1), (p, lambda: x + 2)], lambda: x + 3)
        low, high = tf.raw_ops.Switch(data=x, pred=q)
        merged, which = tf.raw_ops.Merge(inputs=[low * 2, high * 3])
        with tf.control_dependencies([tf.debugging.assert_less(x, 5.0)]):
            checked = x + 0
        write_graph(session)
        calls = [run_graph(session, [], {}, [hits.initializer])]
        for sides in [(True, True), (True, False), (False, True), (False, False)] * 2:
            feeds = {x: noise(3), p: sides[0], q: sides[1]}
            calls += [
                run_graph(session, fetches, feeds) for fetches in ([again, b], [case, merged, which], [high])
            ]
            calls += [run_graph(session, [hits.value()], {})]
        return calls + [
            run_graph(session, [checked], {x: value}) for value in ([1, 2, 3], [1, 9, 3], [1, 2, 3])
        ]


@model
def loops_v1():
    with v1_session() as session:
        x, n = v1.placeholder(tf.float32, [None, 4], "x"), v1.placeholder(tf.int32, [], "n")
        total = v1.Variable(0.0, name="total")

        def outer(i, value):
            halve = lambda j, v: (j + 1, tf.cond(j % 2 > 0, lambda: v / 2, lambda: v + x[0]))  # noqa: E731
            return i + 1, tf.while_loop(lambda j, _: j < i, halve, [0, value])[1]

        def tally(i):
            with tf.control_dependencies([total.assign_add(tf.cast(i, tf.float32))]):
                return i + 1

        def grow(i, items):
            return i + 1, items.write(i, x[0] * tf.cast(i, tf.float32))

        nested = tf.while_loop(lambda i, _: i < n, outer, [0, x[0]])[1]
        mapped = tf.map_fn(lambda row: tf.nn.softmax(row) * 2, x)
        guarded = tf.cond(n > 2, lambda: tf.foldl(lambda a, row: a * row, x), lambda: x[0])
        empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[4])
        grown = tf.while_loop(lambda i, _: i < n, grow, [0, empty])[1].stack()
        joined = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 2]).concat()
        with tf.control_dependencies(tf.nest.flatten(tf.while_loop(lambda i: i < n, tally, [0]))):
            tallied = total.read_value()
        write_graph(session)
        calls = [run_graph(session, [], {}, [total.initializer])]
        for count in (4, 0, 4, 1):
            groups = [nested], [mapped], [guarded], [grown, joined, tallied]
            calls += [run_graph(session, fetches, {x: noise(3, 4), n: count}) for fetches in groups]
        return calls


@model
def tables_v1():
    """The table ops whose handles are references."""
    Path("words.txt").write_text("the\ncat\nsat\n")
    with v1_session() as session:
        raw, types = tf.raw_ops, {"key_dtype": tf.string, "value_dtype": tf.int64}
        keys, values = v1.placeholder(tf.string, [None], "keys"), v1.placeholder(tf.int64, None, "values")
        feeds, missing = {keys: [b"cat", b"dog"], values: [7, 8]}, tf.constant(-1, tf.int64)
        listed, filed = raw.HashTable(**types), raw.HashTable(**types)
        mutable, rows = raw.MutableHashTable(**types), raw.MutableHashTableOfTensors(**types, value_shape=[2])
        path = tf.constant("words.txt", name="path")
        start = raw.InitializeTableFromTextFile(
            table_handle=filed, filename=path, key_index=-2, value_index=-1
        )
        session.run(start)

        def write(op, table, given=feeds):
            return run_graph(session, [], given, [op(table_handle=table, keys=keys, values=values)])

        def read(table, default=missing):
            found = raw.LookupTableFind(table_handle=table, keys=keys, default_value=default)
            return run_graph(
                session, [found, raw.LookupTableSize(table_handle=table)], {keys: [b"sat", b"cat"]}
            )

        exported = raw.LookupTableExport(table_handle=mutable, Tkeys=tf.string, Tvalues=tf.int64)
        calls = [read(filed), read(listed), write(raw.InitializeTable, listed), read(listed)]
        calls += [read(mutable), write(raw.LookupTableInsert, mutable), read(mutable)]
        calls += [
            write(raw.LookupTableImport, mutable, {keys: [b"sat"], values: [3]}),
            run_graph(session, list(exported), {}),
            write(raw.LookupTableInsert, rows),
            write(raw.LookupTableInsert, rows, feeds | {values: [[1, 2], [3, 4]]}),
            read(rows, tf.stack([missing, missing])),
        ]
        builder = v1.saved_model.Builder("model")
        builder.add_meta_graph_and_variables(session, ["serve"], {}, assets_collection=[path], main_op=start)
        builder.save()
        return calls


@model
def arrays_v1():
    """TensorArrays and stacks, used in ways that tensor lists cannot stand in for."""
    with v1_session() as session:
        raw, x, n = tf.raw_ops, v1.placeholder(tf.float32, [3, 2], "x"), v1.placeholder(tf.int32, [], "n")
        items = tf.TensorArray(tf.float32, 3, clear_after_read=False).unstack(x)
        pieces = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 2])
        loss = tf.reduce_sum(items.read(n) * items.gather([2, 0])) + tf.reduce_sum(pieces.concat() ** 2)
        gradient = tf.gradients(loss, x)

        spare = tf.TensorArray(tf.float32, 1, dynamic_size=True, element_shape=[2]).write(n, x[0])
        contents = [spare.size(), spare.stack()]
        with tf.control_dependencies(contents):
            closed = spare.close()

        stack = raw.StackV2(max_size=n, elem_type=tf.float32)
        push, pop = (
            partial(raw.StackPushV2, handle=stack),
            partial(raw.StackPopV2, handle=stack, elem_type=tf.float32),
        )
        steps = [stack]
        for step in (
            partial(push, elem=x),
            partial(push, elem=-x),
            pop,
            pop,
            partial(raw.StackCloseV2, handle=stack),
        ):
            with tf.control_dependencies(steps[-1:]):
                steps.append(step())
        write_graph(session)
        runs = [(gradient, []), (contents, [closed]), (steps[3:5], steps[5:])]
        return [
            run_graph(session, fetches, {x: noise(3, 2), n: count}, targets)
            for count in (2, 0, 3, 1, -1)
            for fetches, targets in runs
        ]


@model
def references_v1():
    """Reference variables, and the control flow that carries them."""
    with v1_session() as session:
        raw, p, n = tf.raw_ops, v1.placeholder(tf.bool, [], "p"), v1.placeholder(tf.int32, [], "n")
        ref = raw.Variable(shape=[], dtype=tf.int32)
        start, ready = raw.Assign(ref=ref, value=n), raw.IsVariableInitialized(ref=ref)
        low, high = raw.RefSwitch(data=raw.RefIdentity(input=ref), pred=p)
        merged, which = raw.RefMerge(
            inputs=[raw.AssignSub(ref=low, value=1), raw.AssignAdd(ref=high, value=10)]
        )
        with tf.control_dependencies([tf.identity(high)]):
            trigger = raw.ControlTrigger()
        with tf.control_dependencies([trigger]):
            triggered = n + 1

        # tf.while_loop reads a reference that it is given, so this loop is wired by hand.
        enter = raw.RefEnter(data=ref, frame_name="loop")
        limit, one = (raw.Enter(data=x, frame_name="loop", is_constant=True) for x in (n, 1))
        current = raw.RefMerge(inputs=[enter, enter]).output
        done, going = raw.RefSwitch(data=current, pred=raw.LoopCond(input=current < limit))
        current.op._update_input(1, raw.RefNextIteration(data=raw.AssignAdd(ref=going, value=one)))
        outputs = [[merged + 0, which], [triggered], [raw.RefExit(data=done) + 0], [ref + 0]]

        handle = raw.VarHandleOp(dtype=tf.int32, shape=[], shared_name="handle")
        assign = raw.AssignVariableOp(resource=handle, value=n)
        upkeep = [assign, raw.DisableCopyOnRead(resource=handle), raw.DestroyResourceOp(resource=handle)]
        exists = raw.VarIsInitializedOp(resource=handle)
        write_graph(session)
        calls = [run_graph(session, [ready], {}), run_graph(session, [], {n: 2}, [start.op])]
        for side, count in [(False, 5), (True, 3), (False, 20)]:
            calls += [run_graph(session, fetches, {p: side, n: count}) for fetches in outputs]
        for op in upkeep:
            calls += [run_graph(session, [], {n: 1}, [op]), run_graph(session, [ready, exists], {})]
        return calls


@model
def functional():
    """The ops that call functions, and those that only check or stand in."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        raw, x, n = tf.raw_ops, v1.placeholder(tf.float32, [None], "x"), v1.placeholder(tf.int32, [], "n")

        def traced(body, *specs):
            concrete = function(*specs)(body).get_concrete_function()
            concrete.add_to_graph(graph)
            return concrete

        vector, count = spec("v", [None]), spec("i", [], tf.int32)
        double, negate = traced(lambda v: v * 2, vector), traced(lambda v: -v, vector)
        accumulate = traced(lambda i, v: v * 2 + tf.cast(i, tf.float32), count, vector)
        goes_on, step = (
            traced(lambda i, v: i, count, vector),
            traced(lambda i, v: (i // 2, v + 1), count, vector),
        )
        one = {"input": [x], "Tout": [tf.float32]}
        groups = [
            *(op(branch_index=n, branches=[double, negate], **one) for op in (raw.Case, raw.StatelessCase)),
            *(op(cond=n, then_branch=double, else_branch=negate, **one) for op in (raw.If, raw.StatelessIf)),
            *(op(input=[abs(n), x], cond=goes_on, body=step) for op in (raw.While, raw.StatelessWhile)),
            *(
                op(args=[x], Tout=[tf.float32], f=double)
                for op in (raw.PartitionedCall, raw.StatefulPartitionedCall)
            ),
            *(raw.For(start=1, limit=n, delta=delta, input=[x], body=accumulate) for delta in (2, -1)),
            [raw.Shape(input=raw.FakeParam(dtype=tf.float32, shape=[2, 3]))],
            [raw.ParallelConcat(values=[tf.reshape(x, [1, 2]), tf.reshape(-x, [1, 2])], shape=[2, 2])],
        ]
        write_graph(session)
        return [run_graph(session, group, {x: noise(2), n: k}) for k in (0, 1, 6, -2) for group in groups]


@model
def retired_v1():
    """PlaceholderV2, which only a graph from before its retirement may hold."""
    with tf.Graph().as_default() as graph:
        tf.square(v1.placeholder(tf.int32, [2], "x"), "y")
    old = graph.as_graph_def()
    old.node[0].op, old.versions.producer = "PlaceholderV2", 22
    Path("model").write_bytes(old.SerializeToString())
    with v1_session() as session:
        x, y = tf.import_graph_def(old, return_elements=["x:0", "y:0"], name="")
        return [run_graph(session, [y], feeds) for feeds in ({x: [2, 3]}, {})]


@model
def composite_v1():
    with v1_session() as session:
        sparse, ragged = v1.sparse_placeholder(tf.float32), v1.ragged.placeholder(tf.int32, 1, [])
        scale = v1.placeholder_with_default(2.0, [], "scale")
        info = v1.saved_model.build_tensor_info
        inputs = {"sparse": sparse, "ragged": ragged, "scale": scale}
        outputs = {"sparse": sparse * scale, "ragged": ragged + 1, "sums": tf.reduce_sum(ragged, 1)}
        signature = v1.saved_model.build_signature_def(
            *({k: info(x) for k, x in d.items()} for d in (inputs, outputs))
        )
        signature.defaults["scale"].CopyFrom(tf.make_tensor_proto(3.0))
        builder = v1.saved_model.Builder("model")
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.add_meta_graph(["serve", "gpu"], {})
        builder.save()
        given = {"sparse": ([[0, 1], [2, 0]], [1.0, 2.0], [3, 2]), "ragged": [[1, 2], [], [3]]}
        feeds = {
            sparse: given["sparse"],
            ragged: v1.ragged.constant_value(given["ragged"], np.int32),
            scale: 3.0,
        }
        got = session.run(outputs, feeds)
        lists = {"sparse": [x.tolist() for x in got["sparse"]], "ragged": got["ragged"].to_list()}
        return {"inputs": given, "outputs": lists | {"sums": got["sums"].tolist()}}


@model
def replicas():
    """A node for each replica of a variable, of which the saver restores only the first."""
    root = tf.Module()
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        root.w = tf.Variable(noise(4, 2))
        root.mean = tf.Variable(
            [1.0, 2.0],
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.MEAN,
        )
    root.f = function(spec("x", [None, 4]))(lambda x: x @ root.w - root.mean)
    policy = tf.saved_model.experimental.VariablePolicy.EXPAND_DISTRIBUTED_VARIABLES
    options = tf.saved_model.SaveOptions(experimental_variable_policy=policy)
    return save_module(root, root.f, [("serving_default", {"x": noise(3, 4)})] * 2, options)


@model
def keywords():
    """Inputs whose names are not Python's."""
    root = tf.Module()
    root.f = function(spec("image/raw", [2]), spec("2nd", [2]))(lambda x, y: x - 2 * y)
    spellings = [("image/raw", "2nd"), ("image_raw", "arg_2nd"), ("arg_2nd", "image/raw")] * 2
    calls = [("serving_default", {a: noise(2), b: noise(2, seed=1)}) for a, b in spellings]
    return save_module(root, root.f, calls)


@model
def iterator_v1():
    """The init op also starts an input pipeline, and sets two things from datasets."""
    with v1_session() as session:
        ids = v1.placeholder(tf.int64, [None], "ids")
        names = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer([0, 1], ["no", "yes"], tf.int64), "?"
        )
        numbers = v1.data.Dataset.range(4)
        iterator = v1.data.make_initializable_iterator(numbers.map(names.lookup))
        total, doubled, starts = (v1.Variable(np.int64(1), use_resource=True) for _ in range(3))
        with tf.control_dependencies([total.assign(numbers.reduce(np.int64(0), tf.add))]):
            doubling = doubled.assign(total.read_value() * 2)
        init = tf.group(iterator.initializer, v1.tables_initializer(), doubling, starts.assign_add(1))
        outputs = {
            "names": names.lookup(ids),
            "starts": ids + starts,
            "total": ids + total,
            "doubled": ids + doubled,
        }
        session.run(v1.global_variables_initializer())
        signatures = {
            name: v1.saved_model.predict_signature_def({"ids": ids}, {"y": y}) for name, y in outputs.items()
        }
        builder = v1.saved_model.Builder("model")
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=init)
        builder.save()
        session.run(init)
        return [
            run_graph(session, [outputs[name]], {ids: [1, 0, 5]}) for name in ("names", "starts", "starts")
        ]


@model
def files_v1():
    """Ops that reach for files, for the tests of what a loaded model may touch."""
    with v1_session() as session:
        folder = v1.placeholder(tf.string, [], "folder")
        path = tf.strings.join([folder, "/secret"])
        tf.io.read_file(folder, "read_fed")
        tf.io.read_file(path, "read_derived")
        tf.identity(
            function(spec("path", [], tf.string))(lambda p: tf.io.read_file(p))(path), "read_in_function"
        )
        tf.io.write_file(folder, "overwritten", "write_fed")
        tf.raw_ops.SaveV2(prefix=path, tensor_names=["x"], shape_and_slices=[""], tensors=[1.0], name="save")
        tf.raw_ops.RestoreV2(
            prefix=path, tensor_names=["x"], shape_and_slices=[""], dtypes=[tf.float32], name="restore"
        )
        tf.raw_ops.PyFunc(input=[folder], token="pyfunc_0", Tout=[tf.string], name="python")
        write_graph(session)
        return []


def record_models(*names):
    split_cpu(2)
    for name in names or BUILDERS:
        # Relative paths keep the recording machine's folders out of the files.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            calls = BUILDERS[name]()
            shutil.rmtree(RECORDED / name, ignore_errors=True)
            (RECORDED / name).mkdir(parents=True)
            shutil.move("model", RECORDED / name / "model")
            (RECORDED / name / "calls.json").write_text(json.dumps(calls) + "\n")
