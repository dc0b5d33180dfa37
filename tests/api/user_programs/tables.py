import tempfile


def dense_table_is_saved(tf, jit):
    def table():
        return tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, [-1, -1], "", "$", 4)

    model, keys = tf.Module(), tf.constant(["a", "b", "c", "d", "e"])
    model.table, other = table(), table()
    model.find = tf.function(lambda x: model.table.lookup(x), [tf.TensorSpec([None], tf.string)])
    model.table.insert(keys[:4], tf.reshape(tf.range(8, dtype=tf.int64), [4, 2]))
    with tempfile.TemporaryDirectory() as folder:
        tf.train.Checkpoint(table=other).restore(tf.train.Checkpoint(table=model.table).save(f"{folder}/c"))
        tf.saved_model.save(model, f"{folder}/model")
        return jit(other.lookup)(keys), other.size(), tf.saved_model.load(f"{folder}/model").find(keys)
