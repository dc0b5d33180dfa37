import tempfile
from typing import List, Mapping, Optional, Tuple  # noqa: UP035  (TensorFlow takes only these forms.)


def _masked_type(tf):
    class Masked(tf.experimental.BatchableExtensionType):
        __name__ = f"tests.Masked{len(_NAMES)}"
        values: tf.Tensor
        mask: tf.Tensor
        label: str = "none"

        def __validate__(self):
            self.values.shape.assert_is_compatible_with(self.mask.shape)

        class Spec:
            def __init__(self, shape, dtype=tf.float32):
                self.values, self.mask = tf.TensorSpec(shape, dtype), tf.TensorSpec(shape, tf.bool)
                self.label = "none"

    _NAMES.append(Masked)
    return Masked


_NAMES = []


def _raises(kind, function, *arguments):
    try:
        function(*arguments)
    except kind:
        return True
    return False


def extension_type_fields(tf, jit):
    class Record(tf.experimental.ExtensionType):
        rows: tf.RaggedTensor
        extra: Mapping[str, tf.Tensor]
        sizes: Tuple[int, ...] = ()  # noqa: UP006
        weight: Optional[tf.Tensor] = None  # noqa: UP045

    rows = tf.ragged.constant([[1], [2, 3]])
    a, b = Record(rows, {"z": 1.0, "a": [2]}, [4, 5]), Record(rows + 1, {"z": 1.0, "a": [2]}, (4, 5))
    doubled = jit(lambda x: tf.nest.map_structure(lambda t: t, x, expand_composites=True))(a)
    refusals = [
        _raises(TypeError, Record, [[1]], {}),
        _raises(TypeError, Record, rows, {}, ["a"]),
        _raises(AttributeError, setattr, a, "weight", 1.0),
    ]
    return [tf.nest.flatten(doubled, expand_composites=True), a == doubled, a == b, a != b, a.sizes, refusals]


def extension_type_through_control_flow(tf, jit):
    Masked = _masked_type(tf)
    short, long = Masked([1.0, 2.0], [True, False]), Masked([3.0, 4.0, 5.0], [True, True, False])

    @jit(input_signature=[Masked.Spec([None]), tf.TensorSpec([], tf.bool)])
    def run(x, flag):
        x = tf.cond(flag, lambda: x, lambda: long)
        return tf.while_loop(lambda k, _: k < 3, lambda k, y: (k + 1, Masked(y.values * 2, ~y.mask)), (0, x))[
            1
        ]

    with tf.GradientTape() as tape:
        tape.watch(short.values)
        found = run(short, tf.constant(True))
    batch = Masked([[1.0, 2.0], [3.0, 4.0]], [[True, False], [False, True]])
    mapped = jit(lambda x: tf.map_fn(lambda row: Masked(row.values[::-1], row.mask), x))(batch)
    results = found, run(short, tf.constant(False)), mapped
    return tf.nest.flatten(results, expand_composites=True), tape.gradient(found.values, short.values)


def extension_type_overrides_functions(tf, jit):
    Masked, stack = _masked_type(tf), tf.stack

    @tf.experimental.dispatch_for_api(tf.stack)
    def stacked(values: List[Masked], axis=0):  # noqa: UP006
        return Masked(stack([x.values for x in values], axis), stack([x.mask for x in values], axis))

    @tf.experimental.dispatch_for_unary_elementwise_apis(Masked)
    def unary(function, x):
        return Masked(function(x.values), x.mask)

    @tf.experimental.dispatch_for_binary_elementwise_apis(Masked, Masked)
    def binary(function, x, y):
        return Masked(function(x.values, y.values), x.mask & y.mask)

    a, b = Masked([1.0, -2.0], [True, True]), Masked([3.0, 4.0], [False, True])
    results = jit(
        lambda: [stack([a, b], 1), tf.cast(tf.abs(a), tf.int32), tf.maximum(x=a, y=b), tf.abs(-3)]
    )()
    for handler in (stacked, unary, binary):
        tf.experimental.unregister_dispatch_for(handler)
    return tf.nest.flatten(results, expand_composites=True), _raises((TypeError, ValueError), tf.abs, a)


def extension_type_is_saved(tf, jit):
    Masked, model = _masked_type(tf), tf.Module()
    model.scale = tf.Variable(3.0)
    model.run = tf.function(lambda x: Masked(x.values * model.scale, x.mask), [Masked.Spec([None])])
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(model, folder, signatures={})
        loaded = tf.saved_model.load(folder)
    found = jit(lambda x: loaded.run(x))(Masked([1.0, 2.0], [True, False]))
    return found.values, found.mask, type(found) is Masked


def specs_are_compared(tf, jit):
    specs = [
        *(tf.TensorSpec(shape) for shape in ([2, 3], [None, 3])),
        *(
            kind(shape)
            for kind in (tf.SparseTensorSpec, tf.RaggedTensorSpec)
            for shape in ([2, 3], [4, None])
        ),
        *(tf.IndexedSlicesSpec(shape) for shape in ([2, 3], None)),
        tf.TensorArraySpec([2, 3]),
    ]
    relations = [
        [a == b, a.is_subtype_of(b), a.most_specific_common_supertype([b]) == b] for a in specs for b in specs
    ]
    rows = tf.ragged.constant([[1.0], []])
    spec = tf.type_spec_from_value(rows)
    parts = tf.nest.flatten(rows, expand_composites=True)
    rebuilt = tf.nest.pack_sequence_as(spec, parts, expand_composites=True)
    return tf.constant(relations), rebuilt, spec.is_compatible_with(rows), isinstance(spec, tf.TypeSpec)
