"""AutoGraph's optional features."""


def _with_all(tf):
    return tf.function(experimental_autograph_options=tf.autograph.experimental.Feature.ALL)


def tensor_arrays_act_as_lists(tf, jit):
    @_with_all(tf)
    def odd_squares(n):
        found = tf.TensorArray(tf.int32, 0, dynamic_size=True, clear_after_read=False)
        for i in tf.range(n):
            if i % 2 == 1:
                found.append(i * i)
        found[0] = found[1] + 1
        return found.stack()

    return odd_squares(tf.constant(8))


def rows_of_tensors_are_assigned(tf, jit):
    @_with_all(tf)
    def running(x):
        before = x
        for i in tf.range(1, 3):
            x[i] = x[i - 1] * x[i]
        x[0] = [7.0, 8.0]
        return x, before, x[1:, 0], tf.constant("abc")[1]

    x = tf.constant([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    with tf.GradientTape() as tape:
        tape.watch(x)
        results = running(x)
    return results, tape.gradient(results[0], x)


def pythons_containers_stay_as_they_are(tf, jit):
    @_with_all(tf)
    def gathered(x):
        parts, named = [x], {}
        alias = parts
        parts.append(x + 1)
        parts[0] = x * 3
        named["last"] = parts[-1]
        return alias, named

    return gathered(tf.constant(2.0))
