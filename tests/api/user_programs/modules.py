"""What libraries of modules, such as Sonnet, ask of Module, Variable and function."""

import collections

Pair = collections.namedtuple("Pair", "left right")


def modules_are_flattened_with_paths(tf, jit):
    root, child, shared = tf.Module(), tf.Module(), tf.Variable(1.0, name="shared")
    child.w, child.again = tf.Variable(2.0, name="w"), shared
    root.a, root.b, root.c = child, {"z": [shared], "y": Pair(3, shared)}, [child]

    def flattened(**options):
        return list(root._flatten(predicate=lambda x: isinstance(x, tf.Variable), **options))

    return (
        [v.name for v in flattened()],
        [v.name for v in flattened(recursive=False)],
        ["/".join(map(str, path)) for path, _ in flattened(with_path=True)],
    )


def a_subclass_of_variable_keeps_its_own_value(tf, jit):
    class Held(tf.Variable):
        def __init__(self, tensor):
            self.tensor = tensor

        shape = property(lambda self: self.tensor.shape)
        dtype = property(lambda self: self.tensor.dtype)

        def value(self):
            return self.tensor

    tf.register_tensor_conversion_function(Held, lambda held, **_: held.tensor * 10)
    held = Held(tf.constant([1.0, 2.0]))
    keyed = {held.ref(): 1, held.tensor.ref(): 1}
    return jit(lambda: (1 + held, -held, tf.square(held), tf.zeros_like(held)))(), tf.nest.flatten(keyed)


def a_version_for_gpus_is_traced_but_not_run(tf, jit):
    def on_gpu(x, state):
        return tf.raw_ops.CudnnRNN(
            input=x, input_h=state, input_c=state, params=tf.zeros(99), direction="bidirectional"
        )[:3]

    concrete = tf.function(on_gpu).get_concrete_function(tf.zeros([5, 2, 3]), tf.zeros([2, 2, 4]))
    concrete.add_to_graph()
    return [x.shape.as_list() for x in concrete.outputs]


def branches_agree_on_the_type_of_indices(tf, jit):
    def rows(dtype):
        return tf.IndexedSlices(tf.ones([1, 2]), tf.constant([1], dtype), tf.constant([3, 2]))

    def choose(flag):
        narrow = rows(tf.int32)
        both = tf.cond(flag, lambda: (narrow, narrow), lambda: (rows(tf.int64), narrow))
        return [x.indices for x in both]

    return jit(choose)(tf.constant(True))


def a_traced_module_keeps_its_attributes(tf, jit):
    class Scale(tf.Module):
        def __init__(self):
            self.factor = tf.Variable(2.0)

        def __call__(self, x):
            return x * self.factor

    traced = tf.function(Scale())
    return traced(3.0), traced.factor, hasattr(traced, "other")


def older_ways_to_compile(tf, jit):
    def scoped(x):
        with tf.xla.experimental.jit_scope():
            return x + 1

    computations = [lambda x: x * 2, lambda x: (x, 3.0), lambda x: {"a": x}, lambda x: (x, (x,))]
    results = jit(lambda: [tf.xla.experimental.compile(f, [1.0]) for f in computations])()
    return results, [type(x).__name__ for x in results], tf.function(scoped)(tf.ones(2))


def a_python_truth_can_be_an_axis(tf, jit):
    return jit(lambda x: (tf.reduce_sum(x, [True]), tf.expand_dims(x, True)))(tf.ones([2, 3]))
