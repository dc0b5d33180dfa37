"""Text, images and records on their way to a model."""

import numpy as np

from tests.support.cases import noise

ROWS = [[3, 1, 4, 1], [], [5, 9, 2], [6], []]


def tokenizer(tf, jit):
    words = tf.constant(["the", "cat", "sat"])
    initializer = tf.lookup.KeyValueTensorInitializer(words, tf.range(3, dtype=tf.int64))
    table, embeddings = tf.lookup.StaticVocabularyTable(initializer, 2), tf.Variable(noise(5, 2))

    @jit(input_signature=[tf.TensorSpec([None], tf.string)])
    def encode(text):
        tokens = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(text), "[^a-z ]", ""))
        marks = tf.fill([tokens.nrows(), 1], "#")
        padded = tf.concat([marks, tokens, marks], axis=1)
        pairs = tf.strings.join([padded[:, :-1], padded[:, 1:]], separator="+")
        ids = table.lookup(tokens)
        with tf.GradientTape() as tape:
            pooled = tf.reduce_mean(tf.nn.embedding_lookup(embeddings, ids), axis=1)
        dense = (ids + 1).to_tensor(shape=[None, 4])
        return pairs, dense, pooled, tape.gradient(pooled, embeddings), tf.strings.ngrams(tokens, 2)

    return encode(tf.constant(["The cat sat!", "A dog"]))


def characters(tf, jit):
    @jit
    def run(text):
        codes = tf.strings.unicode_decode(text, "UTF-8")
        padded = codes.to_tensor(default_value=-1)
        again = tf.strings.unicode_encode(tf.RaggedTensor.from_tensor(padded, padding=-1), "UTF-8")
        letters = tf.strings.unicode_split(text, "UTF-8")
        backwards = tf.strings.reduce_join(tf.reverse(letters, [1]), axis=-1)
        return padded, again, backwards, codes.to_sparse(), tf.strings.substr(tf.strings.split(text), 0, 1)

    return run(tf.constant(["héllo you", "", "😊"]))


def ragged_arithmetic(tf, jit):
    @jit
    def run(x):
        y = tf.cast(x, tf.float32)
        return (
            [x + 3, 2 * x - x, -x, x // 2, x / 2, x > 2, tf.square(x), tf.maximum(x, 3), tf.nn.relu(y - 2)],
            [x + tf.range(5)[:, None], tf.constant(2.0) / y, tf.where(x > 2, x, 0), tf.zeros_like(x)],
            [tf.clip_by_value(x, 2, 5), tf.abs(x), tf.add(x, x), tf.round(y / 3), tf.one_hot(x, 3), x == x],
            [f(x, axis) for f in (tf.reduce_sum, tf.reduce_max, tf.reduce_prod) for axis in (None, 0, 1)],
            [tf.reduce_mean(y, 0), tf.reduce_any(x > 4, -1), tf.reduce_min(x, 1, keepdims=True), tf.size(x)],
            [tf.nn.softmax(y), ~(x > 1) | (x > 5), tf.add_n([x, x]), tf.rank(x)],
        )

    return run(tf.ragged.constant(ROWS))


def ragged_rows(tf, jit):
    @jit
    def run(x):
        return (
            [x[0], x[-3], x[2, 1], x[1:], x[::2], x[:, :2], x[:, -2:], x[:, ::-1], x[:, 1::2], x[..., None]],
            [
                x.row_lengths(),
                x.value_rowids(),
                x.nrows(),
                x.row_starts(),
                x.row_limits(),
                x.bounding_shape(),
            ],
            [tf.gather(x, [2, 0]), tf.concat([x, [[7, 8]]], 0), tf.tile(x, [2, 2]), tf.stack([x, x])],
            [tf.ragged.boolean_mask(x, x > 2), tf.ragged.boolean_mask(x, [True, False, True, False, True])],
            [
                tf.ragged.stack([x[0], x[2]]).to_tensor(),
                tf.expand_dims(x, 1),
                tf.expand_dims(x, 0),
                x.merge_dims(0, 1),
            ],
            [tf.map_fn(tf.reduce_sum, x, fn_output_signature=tf.int32), tf.map_fn(tf.cumsum, x)],
            [str(x.shape), x.dtype.name, x.ragged_rank, tf.RaggedTensor.from_sparse(x.to_sparse())],
        )

    x = tf.ragged.constant(ROWS)
    return run(x), str(x.to_list()), [row.numpy() for row in x], x.numpy()[0], repr(x).partition(".")[2]


def nested_ragged(tf, jit):
    @jit
    def run(values):
        Ragged = tf.RaggedTensor
        with tf.GradientTape() as tape:
            tape.watch(values)
            words = Ragged.from_row_lengths(values, [2, 0, 3, 1])
            x = Ragged.from_value_rowids(words, [0, 0, 0, 2], nrows=4)
            total = tf.reduce_sum(x.to_tensor() ** 2) + tf.reduce_sum(x[:, :2, 1:] * [1.0, 2.0])
        return (
            [tape.gradient(total, values), x[0], x[0, 2], x[:, :, :1], x[..., 0], x.merge_dims(1, 2)],
            [tf.reduce_sum(x, axis) for axis in (0, 1, 2, 3, [1, 2])],
            [
                x.row_lengths(2),
                x.nested_row_lengths(),
                x.bounding_shape(),
                tf.concat([x, x], 2),
                str(x.shape),
            ],
            [Ragged.from_tensor(values, lengths=[0, 1, 2, 2, 1, 0]), Ragged.from_row_starts(values, [0, 4])],
            [Ragged.from_uniform_row_length(words, 2), str(Ragged.from_uniform_row_length(words, 2).shape)],
            [tf.concat([x, x], -1), x.to_sparse(), x - tf.reduce_max(x, 2, keepdims=True)],
        )

    return run(tf.constant(noise(6, 2)))


def sparse_features(tf, jit):
    @jit
    def run(x):
        ids = tf.sparse.map_values(tf.abs, x)
        return (
            [tf.sparse.expand_dims(x, 1), tf.sparse.split(sp_input=x, num_split=2, axis=1)],
            [tf.sparse.maximum(x, ids), tf.sparse.minimum(x, ids), tf.sparse.to_indicator(ids, 4)],
            [tf.sparse.reset_shape(x, [4, 5]), tf.sparse.reset_shape(x), tf.negative(x)],
            tf.nn.safe_embedding_lookup_sparse(tf.constant(noise(4, 2)), tf.cast(x, tf.int64)),
            tf.sparse.segment_mean(noise(4, 2), ids.values, [0, 0, 1]),
        )

    return run(tf.sparse.from_dense([[1, 0, -2, 0], [0, 0, 0, 0], [0, 3, 0, 0]]))


def example_records(tf, jit):
    def record(label, tags):
        features = {
            "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[label])),
            "tags": tf.train.Feature(bytes_list=tf.train.BytesList(value=tags)),
            "size": tf.train.Feature(float_list=tf.train.FloatList(value=[0.5, label])),
        }
        return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()

    features = {
        "label": tf.io.FixedLenFeature([], tf.int64),
        "tags": tf.io.RaggedFeature(tf.string),
        "size": tf.io.VarLenFeature(tf.float32),
    }
    records = tf.constant([record(1, [b"a", b"b"]), record(2, [])])
    parse = jit(lambda x: [tf.io.parse_example(x, features), tf.io.parse_single_example(x[0], features)])
    return parse(records), tf.io.decode_csv(["1,a", ",b"], [[7], [""]])


def augmentation(tf, jit):
    @jit
    def augment(contents, seed):
        image = tf.image.convert_image_dtype(tf.io.decode_png(contents, channels=3), tf.float32)
        image = tf.image.resize_with_crop_or_pad(tf.image.resize(image, (5, 5)), 7, 7)
        seeds = tf.random.split(seed, 6)
        image = tf.image.stateless_random_crop(image, size=[4, 4, 3], seed=seeds[0])
        image = tf.image.stateless_random_flip_left_right(image, seeds[1])
        image = tf.image.stateless_random_brightness(image, max_delta=0.2, seed=seeds[2])
        image = tf.clip_by_value(tf.image.stateless_random_contrast(image, 0.5, 1.5, seeds[3]), 0, 1)
        image = tf.image.stateless_random_saturation(image, 0.5, 1.5, seeds[4])
        batch = tf.image.stateless_random_flip_up_down(tf.stack([image] * 4), seeds[5])
        return batch, (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], tf.io.is_jpeg(contents)

    return augment(tf.io.encode_png((noise(6, 8, 3) * 63 + 128).astype(np.uint8)), tf.constant([4, 2]))


def image_quality(tf, jit):
    @jit
    def compare(a, b):
        with tf.GradientTape() as tape:
            tape.watch(a)
            similarity = tf.image.ssim(a, b, max_val=1.0, filter_size=3)
        colours = (
            tf.image.rgb_to_yuv(a),
            tf.image.yuv_to_rgb(a),
            tf.image.rgb_to_yiq(a),
            tf.image.yiq_to_rgb(a),
        )
        return (
            similarity,
            tape.gradient(similarity, a),
            tf.image.sobel_edges(a),
            tf.image.image_gradients(a),
            colours,
        )

    return compare(*(tf.constant(abs(noise(2, 4, 4, 3, seed=k)) / 2) for k in range(2)))


def detection(tf, jit):
    @jit
    def detect(corners, scores):
        boxes = tf.concat([corners, corners + 0.5], -1)
        low, high = tf.maximum(boxes[:, None, :2], boxes[:, :2]), tf.minimum(boxes[:, None, 2:], boxes[:, 2:])
        overlap = tf.reduce_prod(tf.nn.relu(high - low), -1)
        best = tf.image.combined_non_max_suppression(boxes[None, :, None], scores[None], 2, 3, 0.3)
        soft = tf.image.non_max_suppression_with_scores(boxes, scores[:, 0], 3, soft_nms_sigma=0.5)
        return best.nmsed_boxes, best.valid_detections, soft, overlap / (0.5 - overlap)

    return detect(tf.constant(abs(noise(5, 2)) / 4), tf.constant(abs(noise(5, 2, seed=1))))


def gradients_of_composites(tf, jit):
    @jit
    def run(x, unused):
        with tf.GradientTape() as tape:
            tape.watch([x, unused])
            y = x * x
        slope, nothing = tape.gradient(y, [x, unused])
        return slope, nothing is None

    return run(tf.ragged.constant(ROWS, tf.float32), tf.ragged.constant([[1.0], []]))
