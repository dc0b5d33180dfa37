from tailrace.core import protos
from tests.support.cases import bools, case, f32, i64, strings

NONE = strings([])
LONG_KEY = "a_name_longer_than_two_words"
KINDS = {"f": "float_list", "i": "int64_list", "s": "bytes_list", LONG_KEY[0]: "int64_list"}
TYPES = ["float32", "int64", "string"]
KEYS = [b"f", b"i", b"s"]


def feature(key, values):
    """A key's first letter gives its kind, and None is a feature of no kind."""
    return {} if values is None else {KINDS[key[0]]: {"value": values}}


def example(**features):
    features = {k: protos.message_class("Feature")(**feature(k, v)) for k, v in features.items()}
    message = protos.Example(features={"feature": features})
    return message.SerializeToString(deterministic=True)


def sequence(context, **lists):
    steps = {
        k: protos.message_class("FeatureList")(feature=[feature(k, v) for v in values])
        for k, values in lists.items()
    }
    message = protos.SequenceExample(feature_lists={"feature_list": steps})
    return context + message.SerializeToString(deterministic=True)


FULL = example(f=[1.5, -2], i=[-1, 2**40], s=[b"x\0", b"y" * 200], **{LONG_KEY: [300]})
VARIED = [FULL, b"", example(f=None, i=[], s=[b""]), example(f=[1, 2, 3, 4], i=[5], ss=[b"z"])]
UNPACKED = bytes.fromhex("0a0d0a0b0a016912061a0408010802")
STEPS = sequence(FULL, f=[[1, 2], [3, 4]], i=[[1], [], [2, 3]], s=[[b"a"], None])
SEQUENCES = [STEPS, sequence(b"", f=[], s=[[b"b", b"c"]]), FULL]


def parse(records, sparse=(), ragged=(), **dense):
    """Each dense feature is given as its shape and default."""

    def types(keys):
        return [TYPES[KEYS.index(key)] if key in KEYS else "int64" for key in keys]

    keys = [strings(list(group)) for group in (sparse, map(str.encode, dense), ragged)]
    return case(
        "ParseExampleV2",
        strings(records),
        NONE,
        *keys,
        [default for _, default in dense.values()],
        num_sparse=len(sparse),
        sparse_types=types(sparse),
        ragged_value_types=types(ragged),
        ragged_split_types=["int32"] * len(ragged),
        dense_shapes=[shape for shape, _ in dense.values()],
    )


SEQUENCE_TYPES = {
    "context_sparse_types": ["string"],
    "context_dense_shapes": [[2]],
    "feature_list_sparse_types": ["int64"],
    "feature_list_dense_types": ["float32"],
    "feature_list_dense_shapes": [[2]],
}
COUNTS = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}


def parse_sequences(records, optional=True):
    ragged = int(isinstance(records, list))  # For a lone record TensorFlow leaves the splits unset.
    keys = map(strings, ([b"s"], [b"f"], [b"i"] * ragged, [b"i"], [b"f"], [b"s"] * ragged))
    return case(
        "ParseSequenceExampleV2",
        strings(records),
        NONE,
        *keys,
        bools([optional]),
        [f32([8, 9])],
        context_ragged_value_types=["int64"] * ragged,
        context_ragged_split_types=["int64"] * ragged,
        feature_list_ragged_value_types=["string"] * ragged,
        feature_list_ragged_split_types=["int32"] * ragged,
        **SEQUENCE_TYPES,
        **COUNTS,
    )


def batches(copies):
    """Large batches are read in another way."""
    return {
        "sparse": parse(VARIED * copies, sparse=[*KEYS, LONG_KEY.encode(), b"absent"]),
        "ragged": parse(VARIED * copies, ragged=KEYS),
        "padded": parse(VARIED * copies, f=([None, 2], f32(9)), s=([None], strings(b"-"))),
        "default": parse([FULL, b"", example(f=None)] * copies, f=([2, 1], f32([[8], [9]]))),
        "required": parse([FULL, b""] * copies, f=([2], f32([]))),
        "empty_list_is_not_missing": parse([FULL, example(i=[])] * copies, i=([2], i64([8, 9]))),
        "not_whole_rows": parse(VARIED * copies, i=([None, 2], i64(0))),
        "wrong_kind": parse([FULL, FULL] * copies, f=([2], i64([]))),
        "last_duplicate_wins": parse([FULL + example(i=[7]), b""] * copies, sparse=[b"i"]),
        "unpacked": parse([UNPACKED, FULL] * copies, sparse=[b"i"]),
        "truncated": parse([example(s=[b"abc"])[:-1], FULL] * copies, sparse=KEYS),
        "sequences": parse_sequences(SEQUENCES * copies),
        "required_list": parse_sequences(SEQUENCES * copies, optional=False),
        "short_step": parse_sequences([STEPS, sequence(b"", f=[[1]])] * copies),
    }


OLD = {"sparse_types": ["string"], "dense_shapes": [[2]]}
S, F, I = ([strings(key)] for key in (b"s", b"f", b"i"))  # noqa: E741

CASES = {
    **batches(1),
    **{f"many_{name}": row for name, row in batches(50).items()},
    "several_slices": parse([FULL, b"", UNPACKED] + [FULL] * 4200, ragged=[b"i"]),
    "scalar": parse(FULL, [b"s"], f=([None], f32(0))),
    "no_records": parse([], [b"s"], [b"i"], f=([2], f32([]))),
    "default_of_another_shape": parse([FULL], f=([2], f32([1]))),
    "scalar_sequence": parse_sequences(STEPS),
    "v1": case("ParseExample", strings([FULL, b""]), NONE, S, F, [f32([8, 9])], **OLD),
    "v1_names": case("ParseExample", strings([FULL]), strings([b"a", b"b"]), S, F, [f32([])], **OLD),
    "single": case(
        "ParseSingleExample",
        strings(FULL),
        [f32([])],
        num_sparse=1,
        sparse_keys=["s"],
        dense_keys=["f"],
        **OLD,
    ),
    "single_sequence": case(
        "ParseSingleSequenceExample",
        strings(STEPS),
        NONE,
        S,
        F,
        I,
        F,
        [f32([])],
        strings(b""),
        **SEQUENCE_TYPES,
    ),
    "v1_sequences": case(
        "ParseSequenceExample",
        strings(SEQUENCES),
        NONE,
        [f32([8, 9])],
        feature_list_dense_missing_assumed_empty=["f"],
        context_sparse_keys=["s"],
        context_dense_keys=["f"],
        feature_list_sparse_keys=["i"],
        feature_list_dense_keys=["f"],
        Ncontext_dense=1,
        **SEQUENCE_TYPES,
        **COUNTS,
    ),
}
