"""What traces say about themselves, and how they are called, copied and frozen."""

import copy
import tempfile

import numpy as np


def _texts(tf, *values):
    return [tf.constant(str(x).replace("tr.", "tf.")) for x in values]


def a_trace_describes_itself(tf, jit):
    v = tf.Variable([1.0, 2.0])

    @tf.function
    def f(x, n=2, *rest, d=None, **more):
        return {"a": x * v * n, "b": [x, None]}

    one = tf.constant(1)
    concrete = f.get_concrete_function(tf.TensorSpec([None]), 3, one, d={"p": one, "q": "s"}, z=[one, one])
    args, kwargs = concrete.structured_input_signature
    graph, function_type = concrete.graph, concrete.function_type
    return _texts(
        tf,
        [getattr(x, "name", x) for x in tf.nest.flatten([args, kwargs])],
        [x.name for x in concrete.inputs[:-1]],
        [(x.name, x.shape) for x in concrete.outputs],
        concrete.structured_outputs["b"][0].name,
        concrete.output_shapes,
        [x.name for x in concrete.function_def.signature.input_arg[:-1]],
        [(x.name, x.kind.name) for x in function_type.parameters.values()],
        [x.shape for x in (*function_type.flat_inputs, *function_type.flat_outputs)],
        function_type.parameters["x"].type_constraint.shape,
        (
            graph.name,
            len(graph.captures),
            len(graph.trainable_variables),
            graph.external_captures[0] is v.handle,
        ),
        [node.op for node in graph.as_graph_def().node if node.name.startswith("Identity")],
        isinstance(concrete, tf.types.experimental.ConcreteFunction),
        isinstance(f, tf.types.experimental.PolymorphicFunction),
    )


def a_trace_prints_as_a_table(tf, jit):
    power = tf.function(lambda a, b: [a**b])
    concrete = power.get_concrete_function(tf.TensorSpec([2]), 2)
    hinted = tf.function(lambda x: x, experimental_implements="same").get_concrete_function(1)
    implements = hinted.function_def.attr["_implements"].s
    return _texts(
        tf, concrete, concrete.function_type, power.pretty_printed_concrete_signatures(), implements
    )


def a_trace_takes_its_tensors_flat(tf, jit):
    x, y = tf.constant([1.0, 2.0]), tf.constant([3.0, 5.0])
    concrete = tf.function(lambda z, a: z[0] - z[1] * a).get_concrete_function([x, x], x)
    return concrete([x, y], y), concrete(x, y, y), concrete(z=x, z_1=y, a=y), concrete(x, a=y, z_1=y)


def objects_say_which_trace_suits_them(tf, jit):
    class Kind(tf.types.experimental.TraceType):
        def __init__(self, fruit):
            self.fruit = fruit

        def is_subtype_of(self, other):
            return isinstance(self.fruit, type(other.fruit))

        def most_specific_common_supertype(self, others):
            return self if all(self == other for other in others) else None

        def placeholder_value(self, placeholder_context=None):
            return self.fruit

        def __eq__(self, other):
            return type(other) is Kind and type(self.fruit) is type(other.fruit)

        def __hash__(self):
            return hash(type(self.fruit))

    class Apple:
        weight = 1.0

        def __tf_tracing_type__(self, context):
            return Kind(self)

    class Cooker(Apple):
        weight = 2.0

    class Mango:
        weight, __tf_tracing_type__ = 3.0, Apple.__tf_tracing_type__

    weigh = tf.function(lambda fruit: fruit.weight)
    weights = [weigh(kind()) for kind in (Apple, Apple, Cooker, Mango, Mango)]
    return weights, tf.constant(weigh.experimental_get_tracing_count())


def what_gives_an_array_is_a_tensor(tf, jit):
    class Table:
        rows = np.array([1.0, 2.0])

        def __array__(self, dtype=None, copy=None):
            return self.rows

    table, double = Table(), tf.function(lambda x: x * 2)
    first = double(table)
    table.rows = np.array([3.0, 4.0])
    return first, double(table)


def a_copy_uses_its_own_variables(tf, jit):
    class Scale(tf.Module):
        def __init__(self):
            self.factor = tf.Variable(2.0)
            self.apply = tf.function(self.multiply)

        def multiply(self, x):
            return x * self.factor

        @tf.function
        def __call__(self, x):
            if not hasattr(self, "offset"):
                self.offset = tf.Variable(x * self.factor)
            return x + self.offset

    other = copy.deepcopy(first := Scale())
    other.factor.assign(5.0)
    one = tf.constant(1.0)
    return first.apply(one), other.apply(one), first(one), other(one), other(one + 1)


def a_loaded_signature_describes_itself(tf, jit):
    model = tf.Module()
    model.w = tf.Variable(2.0)
    specs = [tf.TensorSpec([None, 3], name="rows"), tf.TensorSpec([], tf.int32, name="count")]
    model.f = tf.function(lambda x, n: {"y": x * model.w, "n": n}, input_signature=specs)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(model, folder, signatures=model.f)
        loaded = tf.saved_model.load(folder)
    signature = loaded.signatures["serving_default"]
    ends = signature.inputs[0], signature.inputs[1], signature.outputs[0], signature.outputs[-1]
    described = [(x.name, x.shape, x.dtype.name) for x in ends]
    return _texts(tf, described, sorted(signature.output_shapes.items()), signature.graph.outputs[1].shape)
