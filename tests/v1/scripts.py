"""TF1 scripts, as published repositories write them. Each takes `compat.v1` and an empty folder.

They run with resource variables and with reference variables. Every random op has a seed of its own.
"""

import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.support.cases import noise
from tests.support.recordings import plain

FOLDER = Path(__file__).with_name("recorded")
RECORDING = FOLDER / "scripts.json.gz"
KINDS = ("resource", "reference")

X, LABELS = noise(8, 4), np.array([0, 1, 2, 1, 0, 2, 2, 1])


@contextmanager
def first_version(tf, kind):
    """A new graph, with TF1's shapes and control flow too if the variables are references."""
    switches = ("resource_variables", "v2_tensorshape", "control_flow_v2") if kind == "reference" else ()
    for name in switches:
        getattr(tf, f"disable_{name}")()
    try:
        with tf.Graph().as_default():
            yield
    finally:
        for name in switches:
            getattr(tf, f"enable_{name}")()


def _described(leaf):
    if isinstance(leaf, np.ndarray | np.generic):
        return plain(leaf.tolist())
    return leaf.decode() if isinstance(leaf, bytes) else leaf


def outcome(tf, script, kind, folder):
    with first_version(tf, kind):
        return plain(script(tf, str(folder)), _described)


def _raises(kind, call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except kind:
        return True
    return False


def _names(items):
    return [x.name for x in items]


def _dense(tf, x, width, name, seed, activation=None):
    with tf.variable_scope(name):
        w = tf.get_variable("w", [x.get_shape()[-1], width], initializer=tf.glorot_uniform_initializer(seed))
        b = tf.get_variable(
            "b", [width], initializer=tf.constant_initializer(0.1), regularizer=tf.no_regularizer
        )
        y = tf.nn.xw_plus_b(x, w, b)
    return activation(y) if activation else y


def build_classifier(tf):
    x, labels = tf.placeholder(tf.float32, [None, 4], "x"), tf.placeholder(tf.int64, [None], "labels")
    with tf.variable_scope("net", regularizer=lambda w: 0.01 * tf.nn.l2_loss(w)):
        logits = tf.identity(_dense(tf, _dense(tf, x, 5, "hidden", 1, tf.tanh), 3, "out", 2), name="logits")
    tf.losses.sparse_softmax_cross_entropy(labels, logits)
    loss, step = tf.losses.get_total_loss(), tf.train.get_or_create_global_step()
    rate = tf.train.exponential_decay(0.05, step, 2, 0.5, staircase=True)
    update = tf.train.AdamOptimizer(rate).minimize(loss, global_step=step)
    with tf.control_dependencies([update]):
        tf.add_to_collection(
            "train", tf.train.ExponentialMovingAverage(0.9, step).apply(tf.trainable_variables())
        )
    tf.add_to_collection("sizes", 8)
    tf.add_to_collection("notes", "first")


def train_classifier(tf, session, steps=3):
    for _ in range(steps):
        session.run(tf.get_collection("train")[0], {"x:0": X, "labels:0": LABELS})
    variables = {x.op.name: x for x in tf.global_variables() if "MovingAverage" not in x.name}
    return [session.run("total_loss:0", {"x:0": X, "labels:0": LABELS}), session.run(variables)]


def write_files(tf, folder):
    """What another process, or the other library, goes on from with `read_files`."""
    build_classifier(tf)
    with tf.Session() as session:
        tf.global_variables_initializer().run()
        train_classifier(tf, session)
        tf.train.Saver(save_relative_paths=True).save(session, f"{folder}/model", tf.train.get_global_step())
        x, logits = map(session.graph.get_tensor_by_name, ("x:0", "net/logits:0"))
        tf.saved_model.simple_save(session, f"{folder}/export", {"x": x}, {"logits": logits})


def read_files(tf, folder):
    prefix = tf.train.latest_checkpoint(folder)
    saver = tf.train.import_meta_graph(f"{prefix}.meta", clear_devices=True)
    with tf.Session() as session:
        saver.restore(session, prefix)
        results = [
            train_classifier(tf, session),
            _names(tf.trainable_variables()),
            _names(tf.global_variables()),
        ]
        results += [tf.get_collection("sizes"), tf.get_collection("notes")]
        loss = tf.get_default_graph().get_tensor_by_name("total_loss:0")
        head = tf.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES, "net/out")
        optimizer = tf.train.MomentumOptimizer(0.1, 0.9)
        tune = optimizer.minimize(loss, tf.train.get_global_step(), head)
        results.append(session.run(tf.report_uninitialized_variables()))
        session.run(tf.variables_initializer(optimizer.variables()))
        session.run(tune, {"x:0": X, "labels:0": LABELS})
        results += [session.run(head), tf.train.global_step(session, tf.train.get_global_step())]
    with tf.Session(graph=tf.Graph()) as session:
        meta_graph = tf.saved_model.loader.load(
            session, [tf.saved_model.tag_constants.SERVING], f"{folder}/export"
        )
        signature = meta_graph.signature_def["serving_default"]
        results.append(session.run(signature.outputs["logits"].name, {signature.inputs["x"].name: X}))
    return results


def script_resumes_from_its_meta_graph(tf, folder):
    write_files(tf, folder)
    with tf.Graph().as_default():
        return [tf.train.list_variables(folder), read_files(tf, folder)]


def script_classifies_images_with_averaged_batch_statistics(tf, folder):
    images, is_training = tf.placeholder(tf.float32, [None, 6, 6, 1]), tf.placeholder(tf.bool, [])
    with tf.name_scope("conv"):
        kernel = tf.Variable(tf.truncated_normal([3, 3, 1, 2], stddev=0.3, seed=1), name="W")
        x = tf.nn.conv2d(tf.image.resize_images(images, [4, 4]), kernel, [1, 1, 1, 1], "SAME")
    with tf.variable_scope("bn"):
        mean, variance = tf.nn.moments(x, [0, 1, 2], name="moments")
        averages = tf.train.ExponentialMovingAverage(0.5)

        def updated():
            with tf.control_dependencies([averages.apply([mean, variance])]):
                return tf.identity(mean), tf.identity(variance)

        statistics = tf.cond(
            is_training, updated, lambda: (averages.average(mean), averages.average(variance))
        )
        x = tf.nn.batch_normalization(x, *statistics, tf.Variable(tf.zeros([2])), None, 1e-3)
    x = tf.nn.max_pool(tf.nn.relu(x), [1, 2, 2, 1], [1, 2, 2, 1], "VALID")
    x = tf.reshape(x, [-1, x.get_shape()[1] * x.get_shape()[2] * x.get_shape()[3]])
    logits = _dense(tf, tf.nn.dropout(x, keep_prob=1.0), 3, "fc", 2)
    loss = tf.reduce_mean(
        tf.nn.softmax_cross_entropy_with_logits(labels=tf.one_hot(LABELS, 3), logits=logits)
    )
    step = tf.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True).minimize(loss)
    config = tf.ConfigProto(allow_soft_placement=True, gpu_options=tf.GPUOptions(allow_growth=True))
    config.graph_options.optimizer_options.global_jit_level = tf.OptimizerOptions.OFF
    with tf.Session(config=config) as session:
        session.run(tf.initialize_all_variables())
        options, metadata = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), tf.RunMetadata()
        feeds = {images: noise(8, 6, 6, 1), is_training: True}
        losses = [session.run([step, loss], feeds, options, metadata)[1] for _ in range(3)]
        answer = logits.eval(feeds | {is_training: False})
    return [losses, answer, _names(tf.global_variables()), len(metadata.step_stats.dev_stats) > 0]


def script_trains_a_gan(tf, folder):
    def critic(x):
        with tf.variable_scope("critic", reuse=tf.AUTO_REUSE):
            return _dense(tf, _dense(tf, x, 3, "a", 1, tf.tanh), 1, "b", 2)

    with tf.variable_scope("generator") as scope:
        fake = _dense(tf, tf.constant(noise(8, 2, seed=3)), 4, "a", 3)
    mixed = 0.3 * fake + 0.7 * X
    slopes = tf.norm(tf.gradients(critic(mixed), [mixed])[0], axis=1)
    critic_loss = tf.reduce_mean(critic(fake) - critic(tf.constant(X))) + tf.reduce_mean((slopes - 1) ** 2)
    with tf.variable_scope("training"):
        first = tf.train.AdamOptimizer(0.01, 0.5).minimize(
            critic_loss, var_list=tf.trainable_variables("critic/a")
        )
    second = tf.train.RMSPropOptimizer(0.01).minimize(-critic(fake), var_list=scope.trainable_variables())
    clip = [x.assign(tf.clip_by_value(x, -0.5, 0.5)) for x in tf.trainable_variables("critic")]
    with tf.Session() as session:
        tf.global_variables_initializer().run()
        for fetches in (first, clip, second) * 2:
            session.run(fetches)
        return [_names(tf.global_variables()), session.run(tf.trainable_variables())]


def script_trains_a_recurrent_language_model(tf, folder):
    tokens = tf.placeholder(tf.int32, [2, None])
    with (
        tf.device("/cpu:0"),
        tf.variable_scope("model", initializer=tf.random_uniform_initializer(-0.5, 0.5, 1)),
    ):
        inputs = tf.nn.embedding_lookup(tf.get_variable("embedding", [6, 3]), tokens)

        def body(t, state):
            joined = tf.concat([inputs[:, t], state], 1)
            joined.set_shape([2, 6])
            return t + 1, tf.tanh(tf.matmul(joined, tf.get_variable("kernel", [6, 3])))

        _, state = tf.while_loop(lambda t, _: t < tf.shape(tokens)[1], body, (0, tf.zeros([2, 3])))
    loss, rate = tf.reduce_sum(tf.square(state - 0.5)), tf.Variable(0.0, trainable=False)
    gradients, norm = tf.clip_by_global_norm(tf.gradients(loss, tf.trainable_variables()), 0.5)
    step = tf.train.AdagradOptimizer(rate).apply_gradients(
        zip(gradients, tf.trainable_variables(), strict=True)
    )
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(tf.assign(rate, 0.3))
        norms = [session.run([step, norm], {tokens: [[1, 2, 1], [5, 1, 0]]})[1] for _ in range(3)]
        return [norms, _names(tf.global_variables()), session.run(tf.global_variables())]


def _optimizers(train):
    return [
        train.GradientDescentOptimizer(0.1),
        train.MomentumOptimizer(0.1, 0.8),
        train.AdamOptimizer(0.1, epsilon=0.01),
        train.AdagradOptimizer(0.1, 0.3),
        train.AdadeltaOptimizer(1.0, 0.8, 0.01),
        train.RMSPropOptimizer(0.1, 0.8, 0.5, 0.01),
        train.RMSPropOptimizer(0.1, centered=True, name="Centered"),
        train.FtrlOptimizer(0.3, l1_regularization_strength=0.5, l2_regularization_strength=0.2, beta=0.1),
        train.FtrlOptimizer(0.3, -0.7, accum_name="sum", l2_shrinkage_regularization_strength=0.1),
        train.ProximalGradientDescentOptimizer(0.1, 0.5, 0.2),
        train.ProximalAdagradOptimizer(0.1, 0.2, 0.5, 0.2),
    ]


def script_steps_with_every_optimizer(tf, folder):
    steps, slots = [], []
    for k, optimizer in enumerate(_optimizers(tf.train)):
        dense = tf.Variable(
            noise(3, dtype="float64" if k < 8 else "float32"), constraint=lambda x: tf.minimum(x, 0.9)
        )
        table = tf.Variable(noise(4, 2, seed=1), name="table")
        loss = tf.to_float(tf.reduce_sum(tf.sin(dense))) + tf.reduce_sum(tf.gather(table, [3, 0, 3]) ** 2)
        steps.append(optimizer.minimize(loss, var_list=[dense, table]))
        slots.append({name: optimizer.get_slot(table, name).name for name in optimizer.get_slot_names()})
    with tf.Session() as session:
        tf.global_variables_initializer().run()
        for _ in range(3):
            session.run(steps)
        return [_names(steps), slots, session.run({x.name: x for x in tf.global_variables()})]


def script_defines_an_optimizer(tf, folder):
    class Sign(tf.train.Optimizer):
        def _create_slots(self, var_list):
            for variable in var_list:
                self._zeros_slot(variable, "m", self._name)

        def _apply_dense(self, grad, var):
            m = self.get_slot(var, "m")
            return tf.assign_sub(var, 0.1 * m.assign(0.5 * m + tf.sign(grad))).op

        _resource_apply_dense = _apply_dense

    w, unused = tf.Variable([1.0, -2.0]), tf.Variable(1.0)
    pairs = Sign(False, "Sign").compute_gradients(tf.reduce_sum(w * w))
    step = Sign(False, "Sign").apply_gradients(pairs, tf.train.create_global_step())
    with tf.Session() as session:
        tf.global_variables_initializer().run()
        step.run(), step.run()
        refused = _raises(ValueError, tf.train.AdamOptimizer().minimize, w[0], var_list=[unused])
        return [pairs[1][0], session.run({x.name: x for x in tf.global_variables()}), refused]


def script_decays_the_learning_rate(tf, folder):
    step, train = tf.placeholder(tf.int64, []), tf.train
    rates = [
        train.exponential_decay(0.1, step, 4, 0.5),
        train.natural_exp_decay(0.1, step, 4, 0.5, True),
        train.inverse_time_decay(0.1, step, 4, 0.5, True),
        train.polynomial_decay(0.1, step, 4, 0.01, 2.0, cycle=True),
        train.piecewise_constant(step, [3, 8], [1.0, 0.5, 0.1]),
        train.cosine_decay(0.1, step, 10, 0.1),
        train.cosine_decay_restarts(0.1, step, 4, m_mul=0.5, alpha=0.1),
        train.cosine_decay_restarts(0.1, step, 5, t_mul=1.0),
        train.linear_cosine_decay(0.1, step, 10),
    ]
    with tf.Session() as session:
        return [session.run(rates, {step: k}) for k in (0, 3, 9, 14)]


def script_shares_variables_by_scope(tf, folder):
    def layer():
        with tf.variable_scope(None, default_name="layer"):
            return tf.get_variable("w", [2])

    seen = []
    with tf.name_scope("ignored"), tf.variable_scope("a") as a:
        first, plain_one = [layer(), layer()], tf.Variable(1.0)
        seen.append(_raises(ValueError, lambda: [tf.get_variable("v", []) for _ in range(2)]))
        tf.get_variable_scope().reuse_variables()
        seen += [
            _raises(ValueError, tf.get_variable, *x) for x in (("new", []), ("v", [3]), ("v", [], tf.int32))
        ]
    with tf.variable_scope("b", dtype=tf.int32), tf.variable_scope(a, reuse=True) as again:
        seen += [layer() is first[0], again.name, again.original_name_scope, tf.no_op("x").name]
    with tf.variable_scope("a", reuse=True), tf.variable_scope("inner", reuse=False) as inner:
        seen += [inner.reuse, tf.get_variable_scope().name, tf.no_op("x").name]

    def doubled(getter, name, *args, **kwargs):
        seen.append(name)
        return 2 * getter(name, *args, **kwargs)

    with tf.variable_scope("c", custom_getter=doubled), tf.variable_scope("d", custom_getter=doubled):
        four = tf.get_variable("one", initializer=np.ones(2, np.float32))
    template = tf.make_template(
        "t", lambda x, size: x * tf.get_variable("k", size, initializer=tf.ones_initializer), size=[]
    )
    other = tf.make_template("t", layer, create_scope_now_=True)
    results = [four, template(2.0), template(3.0), tf.get_local_variable("count", [], tf.int32)]
    seen += [other() is other(), _names(template.variables), plain_one.name]
    seen += [
        _raises(ValueError, tf.get_variable, "no_shape"),
        _raises(ValueError, tf.get_variable, "e", [1], None, [1.0]),
    ]
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
        return [seen, session.run(results), _names(tf.global_variables()), _names(tf.local_variables())]


def script_initializes_variables(tf, folder):
    kinds = tf.initializers
    chosen = [
        *(
            kind(seed=3)
            for kind in (kinds.glorot_normal, kinds.he_normal, kinds.he_uniform, kinds.lecun_normal)
        ),
        *(kind(seed=4) for kind in (kinds.random_normal, kinds.random_uniform, kinds.truncated_normal)),
        kinds.variance_scaling(2.0, "fan_out", "untruncated_normal", 5),
        kinds.uniform_unit_scaling(1.5, 6),
        kinds.orthogonal(2.0, 7),
        kinds.constant([1, 2, 3]),
        kinds.zeros(),
    ]
    made = [tf.get_variable(f"v{k}", [2, 1, 3], initializer=x) for k, x in enumerate(chosen)]
    made += [kinds.identity(2.0)([2, 3]), kinds.glorot_uniform(1)([3], tf.float64)]
    if not tf.resource_variables_enabled():
        made.append(tf.Variable(made[0].initialized_value() * 2))
    default = tf.get_variable("default", [50, 100])
    with tf.Session() as session:
        tf.global_variables_initializer().run()
        return [
            session.run(made),
            round(float(default.eval().max()), 2),
            [x.get_config() for x in chosen[:3]],
        ]


def script_changes_variables(tf, folder):
    v, count = tf.Variable(np.arange(4.0), name="v"), tf.Variable(0, name="count")
    changes = [
        tf.scatter_update(v, [1], [7.0]),
        tf.scatter_add(v, [0, 0], [1.0, 2.0]),
        tf.scatter_nd_sub(v, [[3]], [1.0]),
        v[1:3].assign([5.0, 6.0]),
        v.assign_sub(np.ones(4)),
    ]
    bump, turn = tf.assign_add(count, 10), tf.placeholder(tf.bool, [])

    def after_bump():
        with tf.control_dependencies([bump]):
            return tf.constant(1)

    branches = [
        tf.cond(turn, lambda: tf.assign_add(count, 1).op, tf.no_op),
        tf.cond(turn, after_bump, lambda: [tf.constant(2)][0]),
    ]
    with tf.Session() as session:
        seen = [
            session.run(tf.is_variable_initialized(v)),
            _raises(tf.errors.FailedPreconditionError, v.eval),
        ]
        tf.global_variables_initializer().run()
        seen += [session.run(x) for x in changes]
        for branch, value in ((0, True), (0, False), (1, True)):
            session.run(branches[branch], {turn: value})
            seen.append(count.eval())
        v.load([4, 3, 2, 1])
        if not tf.resource_variables_enabled():
            seen += [session.run("v:0"), session.run(v * 2, {v: np.ones(4)}), v.op.type]
            seen.append(session.run(tf.assign(v, np.ones(2), validate_shape=False)))
        return [seen, v.eval()]


def script_keeps_the_newest_checkpoints(tf, folder):
    w, b = tf.Variable([1.0, 2.0], name="w"), tf.get_variable("scope/b", initializer=3)
    saver, seen = tf.train.Saver(max_to_keep=2), []
    with tf.Session() as session:
        tf.global_variables_initializer().run()
        for step in range(4):
            session.run(w.assign(w * 2))
            seen.append(os.path.relpath(saver.save(session, f"{folder}/run/model.ckpt", step), folder))
        state = tf.train.get_checkpoint_state(f"{folder}/run")
        seen += [
            sorted(tf.gfile.ListDirectory(f"{folder}/run")),
            saver.last_checkpoints == state.all_model_checkpoint_paths,
        ]
        saver.restore(session, state.all_model_checkpoint_paths[0])
        reader = tf.train.NewCheckpointReader(newest := state.model_checkpoint_path)
        seen += [
            session.run([w, b]),
            sorted(reader.get_variable_to_shape_map().items()),
            reader.get_tensor("w"),
        ]
        renamed, column = tf.Variable([0.0, 0.0]), tf.Variable([[0.0], [0.0]])
        tf.train.Saver({"w": renamed}).restore(session, newest)
        tf.train.Saver({"w": column}, reshape=True).restore(session, newest)
        return [
            seen,
            session.run([renamed, column]),
            [
                saver.saver_def.filename_tensor_name,
                saver.saver_def.save_tensor_name,
                saver.saver_def.restore_op_name,
            ],
            _raises(tf.errors.NotFoundError, tf.train.Saver([renamed]).restore, session, newest),
            _raises(tf.errors.InvalidArgumentError, tf.train.Saver({"scope/b": w}).restore, session, newest),
            [_raises(ValueError, saver.restore, session, path) for path in (None, f"{folder}/none")],
            [_raises(ValueError, tf.train.Saver, []), _raises(TypeError, tf.train.Saver, [w * 2])],
        ]


def script_fine_tunes_from_a_checkpoint(tf, folder):
    write_files(tf, folder)
    with tf.Graph().as_default(), tf.Session() as session:
        with tf.variable_scope("new"):
            logits = _dense(tf, _dense(tf, tf.constant(X), 5, "hidden", 7, tf.tanh), 3, "head", 8)
        bias = tf.trainable_variables("new/head/b")[0]
        tf.train.init_from_checkpoint(folder, {"net/hidden/": "new/hidden/", "net/out/b": bias})
        refused = [
            _raises(ValueError, tf.train.init_from_checkpoint, folder, {x: bias}) for x in ("no", "net/out/w")
        ]
        session.run(tf.global_variables_initializer())
        averaged = sorted(tf.train.ExponentialMovingAverage(0.9).variables_to_restore([bias]))
        graph_def = tf.graph_util.convert_variables_to_constants(session, session.graph_def, [logits.op.name])
        graph_def = tf.graph_util.remove_training_nodes(graph_def, [logits.op.name])
    with tf.Graph().as_default(), tf.Session() as session:
        (frozen,) = tf.import_graph_def(graph_def, return_elements=[logits.name])
        feed = {"x:0": tf.constant(X * 2)}
        saver = tf.train.import_meta_graph(f"{folder}/model-3.meta", import_scope="copy", input_map=feed)
        saver.restore(session, f"{folder}/model-3")
        return [
            refused,
            session.run([frozen, "copy/net/logits:0"]),
            _names(tf.trainable_variables()),
            averaged,
        ]


def script_averages_tensors(tf, folder):
    x, w = tf.placeholder(tf.float32, [2], "x"), tf.Variable(1.0, name="w")
    averages = tf.train.ExponentialMovingAverage(0.8, zero_debias=True, name="avg")
    with tf.Session() as session:
        w.initializer.run()
        session.run(w.assign(5.0))
        step = averages.apply([x, w])
        tf.variables_initializer(tf.global_variables()[1:]).run()
        for k in range(3):
            step.run({x: [k, 4]})
        values = session.run([averages.average(x), averages.average(w)])
    return [values, sorted(_names(tf.global_variables())), _names(tf.moving_average_variables()), step.name]


def script_exports_a_model_with_a_vocabulary(tf, folder):
    with tf.gfile.GFile(f"{folder}/words.txt", "w") as file:
        file.write("a\nb\n")
    words, builder = (
        tf.placeholder(tf.string, [None]),
        tf.saved_model.builder.SavedModelBuilder(f"{folder}/1"),
    )
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(file.name, tf.string, -2, tf.int64, -1), 2
    )
    counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 1.0, name="counts")
    scores = tf.gather(tf.Variable([1.0, 2.0, 3.0]), table.lookup(words)) * counts.lookup(words)
    signature = tf.saved_model.signature_def_utils.regression_signature_def(words, scores)
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), counts.insert(["b"], [10.0])])
        assets = tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"score": signature}, assets, main_op=tf.tables_initializer()
        )
    builder.add_meta_graph(["train"], strip_default_attrs=True)
    builder.save()
    tf.gfile.Remove(file.name)
    with tf.Session(graph=tf.Graph()) as session:
        loaded = tf.saved_model.load(session, ["serve"], f"{folder}/1").signature_def["score"]
        output = tf.saved_model.utils.get_tensor_from_tensor_info(loaded.outputs["outputs"])
        return [
            session.run(output, {loaded.inputs["inputs"].name: ["b", "z", "a"]}),
            [name for name, _ in tf.train.list_variables(f"{folder}/1/variables/variables")],
            _raises(RuntimeError, tf.saved_model.load, session, ["other"], f"{folder}/1"),
            _raises(AssertionError, tf.saved_model.Builder, f"{folder}/1"),
        ]


def script_trains_in_a_monitored_session(tf, folder):
    seen = []

    class Watch(tf.train.SessionRunHook):
        def before_run(self, run_context):
            return tf.train.SessionRunArgs("total_loss:0")

        def after_run(self, run_context, run_values):
            seen.append(run_values.results)

    for last in (3, 4):
        with tf.Graph().as_default():
            build_classifier(tf)
            train, final = tf.get_collection("train")[0], tf.train.FinalOpsHook(tf.train.get_global_step())
            hooks = [
                tf.train.StopAtStepHook(last_step=last),
                Watch(),
                final,
                tf.train.NanTensorHook("total_loss:0"),
            ]
            with tf.train.MonitoredTrainingSession(
                checkpoint_dir=folder, hooks=hooks, save_checkpoint_steps=2
            ) as session:
                while not session.should_stop():
                    session.run(train, {"x:0": X, "labels:0": LABELS})
            seen.append(final.final_ops_values)
    return [seen, sorted(name for name in os.listdir(folder) if not name.startswith("events"))]


def script_weighs_losses(tf, folder):
    losses, logits, onehot = tf.losses, tf.constant(X[:, :3]), np.eye(3, dtype=np.float32)[LABELS]
    weights = np.array([1, 0, 2, 1, 0.5, 1, 1, 3], np.float32)
    found = [
        losses.softmax_cross_entropy(onehot, logits, weights, 0.1),
        losses.sparse_softmax_cross_entropy(LABELS[:, None], logits, weights[:, None]),
        losses.sigmoid_cross_entropy(onehot, logits, 2.0, 0.2),
        losses.log_loss(onehot, tf.sigmoid(logits)),
        losses.huber_loss(onehot, logits, delta=0.5),
        losses.hinge_loss(onehot, logits, 0.0),
        losses.cosine_distance(onehot, logits, axis=1),
        losses.absolute_difference(onehot, logits, loss_collection=None),
    ]
    total = losses.get_total_loss()
    found += [
        losses.mean_squared_error(onehot, logits, weights[:, None], reduction=x)
        for x in sorted(losses.Reduction.all())
    ]
    with tf.Session() as session:
        values = session.run([found, total, tf.gradients(total, logits)])
    return [values, _raises(ValueError, losses.mean_squared_error, onehot, logits, weights[:3])]


def script_streams_metrics(tf, folder):
    metrics, scores, labels = tf.metrics, tf.placeholder(tf.float32, [None]), tf.placeholder(tf.int64, [None])
    verdicts, weights = tf.to_int64(scores > 0.5), scores + 1
    pairs = [
        metrics.mean(scores, weights),
        metrics.percentage_below(scores, 0.4),
        *(
            getattr(metrics, name)(labels, verdicts, weights)
            for name in ("accuracy", "precision", "recall", "true_negatives")
        ),
        *(
            f(tf.to_float(labels), scores)
            for f in (metrics.mean_absolute_error, metrics.root_mean_squared_error)
        ),
        metrics.precision_at_thresholds(labels, scores, [0.2, 0.6]),
        metrics.false_negatives_at_thresholds(labels, scores, [0.2, 0.6]),
        metrics.auc(labels, scores, num_thresholds=9),
        metrics.auc(labels, scores, weights, 9, curve="PR", summation_method="careful_interpolation"),
        metrics.mean_iou(labels, verdicts, 3),
        metrics.mean_per_class_accuracy(labels, verdicts, 3, weights),
    ]
    values, updates = zip(*pairs, strict=True)
    with tf.Session() as session:
        tf.local_variables_initializer().run()
        seen = [session.run(updates, {scores: abs(np.tanh(X[:, k])), labels: LABELS % 2}) for k in range(2)]
        return [seen, session.run(values), _names(tf.local_variables())]


def script_uses_retired_functions(tf, folder):
    image, methods = tf.constant(noise(1, 3, 4, 1)), tf.image.ResizeMethod
    pixels = tf.zeros([2, 2, 1], tf.uint8)
    found = [
        *(
            tf.image.resize_images(image[0], [5, 3], k, k == 0)
            for k in (methods.BILINEAR, methods.BICUBIC, methods.AREA)
        ),
        tf.image.resize_nearest_neighbor(image, [2, 7], half_pixel_centers=True),
        tf.image.resize(image, [6, 6], preserve_aspect_ratio=True),
        tf.image.resize_image_with_pad(image, 4, 4),
        tf.nn.fused_batch_norm(image, [2.0], [1.0]),
        tf.div([7, -7], 2),
        tf.batch_gather(X[:2], [[3], [0]]),
        tf.clip_by_average_norm(X[0], 0.1),
        tf.setdiff1d([1, 2, 3], [2]),
        tf.sparse_to_dense([1, 3], [4], 1.0),
        tf.string_split(["a b,c", ""], " ,"),
        tf.strings.split("a--b", "--"),
        tf.multinomial(X[:2], 3, seed=1),
        tf.py_func(np.square, [X[0]], tf.float32),
        tf.case(
            {
                tf.less(1, 2, name="b"): lambda: tf.constant(1),
                tf.less(2, 1, name="a"): lambda: tf.constant(2),
            },
            exclusive=True,
        ),
        tf.CriticalSection().execute(lambda: image + 1),
    ]
    with tf.Session() as session:
        return [session.run(found), [tf.image.resize_images(pixels, [k, 2]).dtype.name for k in (2, 3)]]


def script_overrides_gradients_and_devices(tf, folder):
    name = f"Guided{tf.resource_variables_enabled()}"
    tf.RegisterGradient(name)(lambda op, dy: tf.where((dy > 0) & (op.outputs[0] > 0), dy, tf.zeros_like(dy)))
    with tf.device(lambda op: "/cpu:0" if op.type.startswith("Var") else "/device:GPU:0"):
        w = tf.Variable(X[0], name="w")
        with tf.get_default_graph().gradient_override_map({"Relu": name, "Sign": "Identity"}):
            y = tf.nn.relu(w) * X[1] + tf.sign(w)
    tf.random_normal([2], 5.0, 0.1, seed=1, name="noise"), tf.convert_to_tensor(3, name="three")
    with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
        w.initializer.run()
        return [
            session.run([tf.gradients(y, w), "noise:0", "three:0", tf.constant([1, 2], shape=[3])]),
            y.device,
        ]


def script_draws_from_the_graphs_seed(tf, folder):
    def draw():
        return tf.random_uniform([])

    tf.set_random_seed(1)
    is_training = tf.placeholder_with_default(True, [])
    drawn = [
        tf.get_variable("w", [2, 2]),
        tf.nn.dropout(tf.ones(6), 0.5),
        *(tf.cond(is_training, draw, draw) for _ in range(2)),
        tf.while_loop(lambda k, _: k < 2, lambda k, x: (k + 1, x + draw()), (0, 0.0))[1],
        tf.data.make_one_shot_iterator(tf.data.Dataset.range(2).map(lambda _: draw()).batch(2)).get_next(),
        draw(),
    ]
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return session.run(drawn)


def script_passes_arguments_in_their_first_order(tf, folder):
    image, none, one = tf.reshape(tf.range(8.0), [1, 2, 4, 1]), [[0, 0], [0, 0]], tf.ones(1)
    found = [
        blocks := tf.space_to_batch(image, none, 2),
        tf.batch_to_space(blocks, none, 2),
        tf.nn.space_to_batch(image, none, block_shape=2),
        tf.nn.batch_norm_with_global_normalization(image, one, 3 * one, one, 2 * one, 1.0, True),
        tf.while_loop(lambda k: k < 9, lambda k: k + 1, [0], None, 10, True, False, "loop", 3),
        tf.random.stateless_multinomial([[0.0, 1.0]], 5, [1, 2], tf.int32),
        tf.data.experimental.Counter(4).make_one_shot_iterator().get_next(),
    ]
    with tf.Session() as session:
        return session.run(found)


def script_counts_with_dimensions(tf, folder):
    x = tf.placeholder(tf.float32, [None, 6, 4])
    unknown, six = (tf.dimension_at_index(x.shape, k) for k in (0, 1))
    found = [
        six * 2,
        20 // six,
        six - 1,
        unknown + 1,
        unknown.merge_with(3),
        x.shape[0],
        *x.shape[1:],
        *(() if tf.resource_variables_enabled() else x.shape.dims),
    ]
    compared = [
        six == 6,
        six < 5,
        unknown == 1,
        unknown.is_compatible_with(6),
        _raises(ValueError, six.merge_with, 5),
    ]
    shapes = [tf.placeholder(tf.float32, [x.shape[0], six]).shape, tf.zeros([six, x.shape[2] // 2]).shape]
    return [
        list(map(repr, found)),
        compared,
        [shape.as_list() for shape in shapes],
        tf.dimension_value(x.shape[2]),
    ]


SCRIPTS = {
    name.removeprefix("script_"): value
    for name, value in list(globals().items())
    if name.startswith("script_")
}
