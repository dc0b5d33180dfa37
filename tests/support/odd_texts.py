"""Seeded rows for the ops that are written as routines. Many are a little damaged."""

import random
import struct
from decimal import Context, Decimal

import numpy as np

from tailrace.formats import varints
from tests.support.cases import array, bools, case, f32, i32, i64, strings

NONE = strings([])
TYPES = ["string", "float32", "int64"]  # In the order of a Feature's fields.
KEYS = [b"", b"a", b"b", b"\xffkey", b"eight___", b"feature_1_of_several", b"feature_2_of_several"]
KEYS += [b"abc", b"aac", b"sixteen_bytes___", b"a_longer_key_" * 10]


def damage(rng, data, alphabet=bytes(range(256))):
    at, byte = rng.randrange(len(data) + 1), bytes([rng.choice(alphabet)])
    start, rest = data[:at], data[at + 1 :]
    return rng.choice([start, start + rest, start + byte + rest, start + byte + data[at:]])


def _field(number, contents):
    return varints.encode([number << 3 | 2, len(contents)]) + contents


def _values(rng, dtype, count):
    choices = {
        "string": [b"", b"x", b"\0\n", b"long" * 40],
        "float32": [0.0, -1.5, 1e30, float("nan")],
        "int64": [0, 1, -1, 300, 2**63 - 1],
    }
    return rng.choices(choices[dtype], k=count)


def _feature(rng, dtype, count):
    values = _values(rng, dtype, count)
    if dtype == "string":
        return _field(1, b"".join(_field(1, value) for value in values))
    is_float = dtype == "float32"
    parts = [struct.pack("<f", x) if is_float else varints.encode([x % 2**64]) for x in values]
    unpacked = b"".join((b"\x0d" if is_float else b"\x08") + part for part in parts)
    return _field(TYPES.index(dtype) + 1, rng.choice([_field(1, b"".join(parts)), unpacked]))


def _map(rng, number, entries):
    """Split over two messages, as in concatenated records, with fields that Example lacks."""
    fields = [
        _field(1, _field(1, key) + _field(2, value)) for key, value in rng.sample(entries, len(entries))
    ]
    unknown = rng.choice([b"", b"", b"\x18\x81\x01", b"\x1d1234", b"\x1912345678", _field(40, b"\n\1")])
    cut = rng.randint(0, len(fields))
    return _field(number, b"".join(fields[:cut])) + unknown + _field(number, b"".join(fields[cut:]))


def _describe(rng):
    """For each key its layout, dtype and size. The layout None is not asked for."""
    layouts = ["sparse", "dense", "ragged", None]
    return {key: (rng.choice(layouts), rng.choice(TYPES), rng.choice([1, 1, 2, 3])) for key in KEYS}


def _having(features, layout):
    chosen = [(key, dtype, size) for key, (own, dtype, size) in features.items() if own == layout]
    return [list(part) for part in zip(*chosen, strict=True)] or ([], [], [])


def _usual_feature(rng, layout, dtype, size):
    return _feature(rng, dtype, size * (1 if layout == "dense" else rng.randrange(4)))


def _entries(rng, features, make):
    return [(key, make(*x)) for key, x in features.items() for _ in range(rng.choice([0, 1, 1, 1, 1, 2]))]


def _batch(rng, record, is_damaged):
    records = [record() for _ in range(rng.choice([0, 1, 2, 3, 3, 3, 70]))]
    if records and is_damaged:
        records[-1] = damage(rng, records[-1])
    return records


def _vector(values, dtype):
    return strings(values) if dtype == "string" else array(values, dtype)


def _defaults(rng, types, counts):
    return [_vector(_values(rng, dtype, count), dtype) for dtype, count in zip(types, counts, strict=True)]


def examples(rng):
    features = _describe(rng)
    (sparse, sparse_types, _), (ragged, ragged_types, _) = (
        _having(features, x) for x in ("sparse", "ragged")
    )
    dense, dense_types, sizes = _having(features, "dense")
    shapes = [rng.choice([[size], [None, size]]) for size in sizes]
    for key, shape in zip(dense, shapes, strict=True):
        features[key] = ("padded" if shape[0] is None else "dense", *features[key][1:])

    def feature(*description):
        return _usual_feature(rng, *description) if rng.random() < 0.9 else b""

    records = _batch(rng, lambda: _map(rng, 1, _entries(rng, features, feature)), rng.random() < 0.5)
    counts = [1 if shape[0] is None else shape[0] * (rng.random() < 0.95) for shape in shapes]
    return case(
        "ParseExampleV2",
        strings(records[0] if len(records) == 1 and not ragged else records),
        *(NONE, strings(sparse), strings(dense), strings(ragged), _defaults(rng, dense_types, counts)),
        num_sparse=len(sparse),
        sparse_types=sparse_types,
        ragged_value_types=ragged_types,
        ragged_split_types=rng.choices(["int32", "int64"], k=len(ragged)),
        dense_shapes=shapes,
    )


def sequence_examples(rng, is_damaged=False):
    context, lists = _describe(rng), _describe(rng)

    def steps(*description):
        return b"".join(_field(1, _usual_feature(rng, *description)) for _ in range(rng.randrange(4)))

    def record():
        features = _entries(rng, context, lambda *description: _usual_feature(rng, *description))
        return _map(rng, 1, features) + _map(rng, 2, _entries(rng, lists, steps))

    keys, attrs = [], {}
    for prefix, features in (("context_", context), ("feature_list_", lists)):
        sparse, dense, ragged = (_having(features, layout) for layout in ("sparse", "dense", "ragged"))
        keys += [strings(x[0]) for x in (sparse, dense, ragged)]
        attrs |= {
            f"N{prefix}sparse": len(sparse[0]),
            f"{prefix}sparse_types": sparse[1],
            f"{prefix}dense_shapes": [[size] for size in dense[2]],
            f"{prefix}ragged_value_types": ragged[1],
            f"{prefix}ragged_split_types": rng.choices(["int32", "int64"], k=len(ragged[0])),
        }
    return case(
        "ParseSequenceExampleV2",
        *(strings(_batch(rng, record, is_damaged)), NONE, *keys),
        bools([rng.random() < 0.95 for _ in dense[0]]),
        _defaults(rng, *_having(context, "dense")[1:]),
        Nfeature_list_dense=len(dense[0]),
        feature_list_dense_types=dense[1],
        **attrs,
    )


def _any_float(rng, dtype):
    size = np.dtype(dtype).itemsize
    bits = rng.getrandbits(rng.choice([3, 8 * size, 8 * size, 8 * size]))
    return np.frombuffer(bits.to_bytes(size, "little"), dtype)[0]


def _numeral(rng, dtype):
    if "int" in dtype:
        limits = np.iinfo(dtype)
        value = rng.choice(
            [
                limits.min,
                limits.max,
                rng.randint(limits.min, limits.max),
                rng.randrange(10 ** rng.randrange(20)),
            ]
        )
        return rng.choice(["{}", "{:+}", " {}\t", "{:025}"]).format(value).encode()
    with np.errstate(all="ignore"):
        low = _any_float(rng, dtype)
        low, high = float(low), float(np.nextafter(low, low * 2))
    if not np.isfinite(high):
        return rng.choice([b"inf", b"-Infinity", b"NaN", b"nan(x_1)", b"1e999", b"-1e-999"])
    exact = Context(prec=800)
    halfway = exact.divide(exact.add(Decimal(low), Decimal(high)), 2)
    near = f"{halfway:.{rng.randrange(40)}e}"
    hexadecimal = low.hex().replace("p", rng.choice(["p", "8p", "80000001p"]))
    everyday = f"{rng.gauss(0, 100):.{rng.randrange(20)}f}"
    tie = f"{halfway:f}"[:500]  # TensorFlow rounds wrongly where far more digits than these decide.
    return rng.choice([repr(low), tie, tie + "01", near, hexadecimal, everyday]).encode()


def numerals(rng):
    dtype = rng.choice(["float32", "float64"] * 2 + ["int32", "int64", "uint32", "uint64"])
    texts = [_numeral(rng, dtype) for _ in range(20)]
    if rng.random() < 0.5:
        texts = [damage(rng, texts[0], b"0123456789+-. exp_\0")]
    return case("StringToNumber", strings(texts), out_type=dtype)


def _magnitudes(x):
    return abs(float(x.real)), abs(float(x.imag))


def numbers(rng):
    dtype = rng.choice(["float16", "float32", "float64", "float64", "complex64", "int8", "int64", "uint64"])
    attrs = {"width": rng.choice([-1, -1, 3, 12, 30]), "fill": rng.choice(["", "", " ", "+", "-", "0", "#"])}
    values = [_any_float(rng, dtype) for _ in range(10)]
    if "int" not in dtype:
        values += [0.0, 0.5, 2.5, -0.125, 999.9996, 1e-4, 9.9999995e-5, *(rng.gauss(0, 9) for _ in range(9))]
        values += [rng.randrange(-999, 999) * 2.0 ** rng.randrange(-70, 56) for _ in range(9)]
        attrs |= {"precision": rng.choice([-1, 0, 1, 2, 3, 17, 18, 19, 60])}
        attrs |= rng.choice([{}, {"scientific": True}, {"shortest": True}])
        # TensorFlow prints denormal numbers as 0, and leaves extreme ones unpadded if they get an exponent.
        is_padded = (attrs.get("shortest") or attrs.get("scientific")) and attrs["width"] > 0
        low, high = (1e-9, 1e15) if is_padded else (float(np.finfo(dtype).tiny), np.inf)
        values = [x for x in values if not any(0 < y < low or y > high for y in _magnitudes(x))]
    with np.errstate(all="ignore"):
        return case("AsString", array(values, dtype), **attrs)


def csv_lines(rng):
    types = rng.choices(["string", "string", "int32", "int64", "float32", "float64"], k=rng.randint(1, 5))
    delimiter, missing = rng.choice(",,,;\t |"), rng.choice(["", "", "NA", 'n"a'])
    words = [
        b"a",
        b" b ",
        b"Smith, J.",
        b'5" nail',
        b"two\r\nlines",
        b"\xef\xbb\xbfid",
        "é".encode("latin-1"),
    ]

    def field(dtype):
        text = rng.choice(words) if dtype == "string" else _numeral(rng, dtype)
        text = rng.choice([text] * 6 + [b"", missing.encode()])
        needs_quotes = rng.random() < 0.2 or {*text} & {*b'"\r\n', ord(delimiter)}
        return b'"%s"' % text.replace(b'"', b'""') if needs_quotes else text

    lines = [delimiter.encode().join(map(field, types)) for _ in range(rng.randint(1, 4))]
    if rng.random() < 0.5:
        ending = rng.choice([b"\r", b"\n", b"\r\n", delimiter.encode()])
        lines[0] = rng.choice([lines[0] + ending, damage(rng, lines[0], b'"\r\n x' + delimiter.encode())])
    selected = sorted(rng.sample(range(len(types)), rng.choice([0, rng.randint(1, len(types))])))
    wanted = [types[column] for column in selected] or types
    defaults = [_vector([b"?" if x == "string" else 7][: rng.random() < 0.9], x) for x in wanted]
    attrs = {"field_delim": delimiter, "na_value": missing, "use_quote_delim": rng.random() < 0.9}
    return case("DecodeCSV", strings(lines), defaults, select_cols=selected, **attrs)


_ATOMS = r"""a a a b b c k é € . . \. \n \x61 \142 \x{20ac} \C \d \w \W \s \S \pL \PL \p{Greek} \p{^Lu} [ab]
    [^a] [a-k] []a] [a-] [^\W_] [[:upper:]] [[:^alpha:]b] [é-ς] [^\x00-\x{10ffff}] \Qa.\E \Q\E { a{,2}
    ^ $ \A \z \b \B (?i) (?s) (?m) (?U) (?-i)""".split()  # noqa: SIM905
_REPEATS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{0}", "{1,3}", "{0,2}?", "{2,}"]
_LETTERS = [x.encode() for x in "aaaabbbcAkK\u212a1_. \néÉ€σς𝒜"] + [b"\xff", b"\xe2\x82", b"\xe0\x80\x80"]


def pattern(rng, depth=2):
    def piece():
        opening = rng.choice(["(", "(", "(?:", "(?i:", f"(?P<n{rng.getrandbits(30)}>"])
        atom = f"{opening}{pattern(rng, depth - 1)})" if depth and rng.random() < 0.35 else rng.choice(_ATOMS)
        return atom + rng.choice(_REPEATS) * (rng.random() < 0.4)

    alternatives = range(rng.choice([1, 1, 2, 3]))
    return "|".join("".join(piece() for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))) for _ in alternatives)


def regexes(rng):
    lengths = [*rng.choices(range(8), k=12), rng.choice([30] * 9 + [2000])]
    texts, text = strings([b"".join(rng.choices(_LETTERS, k=length)) for length in lengths]), pattern(rng)
    if rng.random() < 0.25:
        return case("StaticRegexFullMatch", texts, pattern=text)
    groups = "|".join(rf"\{group}" for group in range(min(text.count("(") - text.count("(?"), 9) + 1))
    rewrite = rng.choice([f"<{groups}>"] * 4 + ["", "-", r"\\\0", r"x\y"])
    return case("StaticRegexReplace", texts, pattern=text, rewrite=rewrite, replace_global=rng.random() < 0.8)


_BYTES = [
    *_LETTERS,
    *(b" ", b",", b", ", b"\t", b"\0", b"\x80", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"),
]


def _texts(rng, count):
    """Much of it is not UTF-8. Some repeat, and the lengths lie on both sides of a word's and a vector's."""
    pool = [b"".join(rng.choices(_BYTES, k=rng.choice([*range(18), 40, 70]))) for _ in range(max(count, 1))]
    return strings(rng.choices(pool, k=count))


def _splits(rng, rows, is_damaged):
    splits = np.cumsum([0, *rng.choices(range(4), k=rows)])
    total = int(splits[-1])
    if is_damaged:
        splits[rng.randrange(len(splits))] = rng.choice([-1, 1, total + 1, 2**40, 2**63 - 1, -(2**63)])
    return splits, total


def texts(rng):
    x, unit = _texts(rng, 2 * rng.choice([0, 1, 3, 10])), rng.choice(["BYTE", "UTF8_CHAR"])
    separator, errors = (
        rng.choice(["", " ", ", ", "a", "é"]),
        rng.choice(["replace", "replace", "ignore", "strict"]),
    )
    splits, total = _splits(rng, rng.randrange(4), rng.random() < 0.2)
    points = i32(rng.choices([0, 65, 0xE9, 0x20AC, 0xD800, 0xFFFE, 0x1D49C, 0x110000, -1], k=total))
    position, length = (i32(rng.choice([0, 0, 0, 1, -1, 5, 17, 2**31 - 1, -(2**31)])) for _ in range(2))
    grams = {
        "separator": separator,
        "left_pad": "<",
        "right_pad": "end>",
        "pad_width": rng.choice([0, 1, -1]),
    }
    grams |= {"ngram_widths": rng.sample([1, 2, 3, 5], 2), "preserve_short_sequences": rng.random() < 0.5}
    decoding = {"input_encoding": "UTF-8", "errors": errors, "replace_control_characters": rng.random() < 0.3}
    return rng.choice(
        [
            case(rng.choice(["StringLower", "StringUpper"]), x, encoding=rng.choice(["", "", "utf-8"])),
            case("StringLength", x, unit=unit),
            case("StringStrip", x),
            case("Substr", x, position, length, unit=unit),
            case("StringSplit", x, strings(separator.encode()), skip_empty=rng.random() < 0.5),
            case("StringSplitV2", x, strings(separator.encode()), maxsplit=rng.choice([-1, -1, 0, 1, 2])),
            case("StringJoin", [x, strings(b"one"), x[::-1]], separator=separator),
            case("ReduceJoin", x.reshape(-1, 2), i32(rng.randrange(2)), separator=separator),
            case("StringNGrams", _texts(rng, total), splits, **grams),
            case("UnicodeDecodeWithOffsets", x, **decoding),
            case("UnicodeEncode", points, splits, errors=errors, output_encoding="UTF-8"),
            case(rng.choice(["StringToHashBucket", "StringToHashBucketFast"]), x, num_buckets=_buckets(rng)),
            case("StringToHashBucketStrong", x, num_buckets=_buckets(rng), key=[rng.getrandbits(63), 1]),
            case("UniqueWithCounts", x),
            case("GatherV2", x, i32(rng.choices(range(len(x) + 1), k=5)), i32(0)),
        ]
    )


def _buckets(rng):
    return rng.choice([1, 2, 1000, 2**31, 2**63 - 1])


def _sparse(rng, shape, is_damaged):
    cells = [cell for cell in np.ndindex(*shape) if rng.random() < 0.5]
    indices = i64(cells).reshape(len(cells), len(shape))
    if is_damaged and cells:
        indices[rng.randrange(len(cells)), rng.randrange(len(shape))] = rng.choice(
            [-1, 0, 4, 2**62, -(2**63)]
        )
    return indices


def layouts(rng):
    """Sparse indices and row splits."""
    is_damaged, shape = rng.random() < 0.4, rng.choices(range(5), k=rng.choice([1, 2, 2, 3]))
    indices, rows = _sparse(rng, shape, is_damaged), rng.randrange(5)
    values = array(
        range(1, len(indices) + 1), dtype := rng.choice(["int8", "int64", "float32", "complex128"])
    )
    outer, middle = _splits(rng, rows, is_damaged and rng.random() < 0.5)
    inner, total = _splits(rng, middle, is_damaged and rng.random() < 0.5)
    nested, flat = rng.choice([([outer], np.arange(middle)), ([outer, inner], np.arange(total))])
    matrix, ids = _sparse(rng, [rows, 3], is_damaged), np.sort(i32(rng.choices(range(-is_damaged, 5), k=9)))
    crossed = [matrix], [_texts(rng, len(matrix))], [i64([rows, 3])], [_texts(rng, 2 * rows).reshape(rows, 2)]
    wanted = i64(rng.choice([-1, rng.choices([-1, 0, 2, 5], k=len(nested) + 1)]))
    chosen = i64(rng.choices(range(-is_damaged, max(rows + is_damaged, 1)), k=4))
    bounds = (i64(rng.choices([0, 1, -3, 7], k=3)) for _ in range(3))
    return rng.choice(
        [
            case(
                "SparseToDense",
                indices,
                i64(shape),
                values,
                array(9, dtype),
                validate_indices=rng.random() < 0.5,
            ),
            case("SparseReshape", indices, i64(shape), i64(rng.choice([[-1], [2, -1], shape[::-1]]))),
            case("SparseFillEmptyRows", indices, values, i64(shape), array(9, dtype)),
            case("SparseFillEmptyRows", indices, _texts(rng, len(indices)), i64(shape), strings(b"none")),
            case("SparseSegmentSum", f32(np.arange(rows * 3).reshape(rows, 3)), np.resize(chosen, 9), ids),
            case("SparseCrossV2", *crossed, strings(b"_")),
            case("SparseCrossHashed", *crossed, i64(_buckets(rng)), bools(rng.random() < 0.5), i64([1, 2])),
            case("RaggedTensorToSparse", nested, flat),
            case(
                "RaggedTensorToTensor",
                wanted,
                flat,
                i64(-1),
                nested,
                row_partition_types=["ROW_SPLITS"] * len(nested),
            ),
            case(
                "RaggedGather",
                nested,
                rng.choice([flat, _texts(rng, len(flat)), f32([flat] * 3).T]),
                chosen,
                OUTPUT_RAGGED_RANK=len(nested),
            ),
            case("RaggedRange", *bounds),
        ]
    )


def damaged_sequence_examples(rng):
    return sequence_examples(rng, is_damaged=True)


FAMILIES = {
    make.__name__: make
    for make in (
        *(examples, sequence_examples, damaged_sequence_examples, numerals, numbers, csv_lines, regexes),
        *(texts, layouts),
    )
}


def odd_case(family, seed):
    return FAMILIES[family](random.Random(f"{family} {seed}"))
