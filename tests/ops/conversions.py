import gzip
import zlib

import numpy as np

from tests.ops.unicode import BROKEN
from tests.support.cases import case, i32, strings

GZIP, ZLIB = gzip.compress(b"abc" * 9, mtime=0), zlib.compress(b"abc" * 9)


def inflate(data, kind):
    return case("DecodeCompressed", strings(data), compression_type=kind)


def transcode(x, source="UTF-8", target="UTF-8", **attrs):
    return case("UnicodeTranscode", x, input_encoding=source, output_encoding=target, **attrs)


def from_json(*features):
    return case("DecodeJSONExample", strings([b'{"features": {"feature": {"a": %s}}}' % x for x in features]))


CASES = {
    "gzip_members": inflate([GZIP, GZIP + GZIP, b""], "GZIP"),
    "zlib": inflate([[ZLIB]], "ZLIB"),
    "not_compressed": inflate(GZIP, ""),
    "other_compression": inflate(GZIP, "ZLIB"),
    "unknown_compression": inflate(GZIP, "gzip"),
    "json_bytes_are_base64": from_json(b'{"bytesList": {"value": ["AAE="]}}', b"{}"),
    "json_unknown_field": from_json(b'{"list": 1}'),
    "not_json": from_json(b"{"),
    "transcode_replaces": transcode(BROKEN, replacement_char=63),
    "transcode_ignores": transcode(BROKEN, target="UTF-16-BE", errors="ignore"),
    "transcode_controls": transcode(BROKEN, target="UTF-32-BE", replace_control_characters=True),
    "transcode_ignores_controls": transcode(BROKEN, errors="ignore", replace_control_characters=True),
    "transcode_strict": transcode(BROKEN, errors="strict"),
    "transcode_strict_controls": transcode(BROKEN[0], errors="strict", replace_control_characters=True),
    "transcode_latin1": transcode(strings(b"\xe9"), "ISO-8859-1"),
    "transcode_byte_order_marks": transcode(strings([b"\xfe\xff\0a", b"\xff\xfea\0", b"\0a"]), "UTF-16"),
    "offsets_after_a_byte_order_mark": case(
        "UnicodeDecodeWithOffsets",
        strings([b"\xff\xfea\0b\0", b""]),
        input_encoding="UTF-16",
    ),
    "scripts": case("UnicodeScript", np.arange(0, 0x3400, 37, np.int32).reshape(2, -1)),
    "scripts_of_no_character": case("UnicodeScript", i32([-1, 0x110000, 0xD800, 0x378, 0x10000, 0x10600])),
    "nothing_matches": case("MatchingFiles", strings([b"no such folder/*", b""])),
    "matrix_of_patterns": case("MatchingFiles", strings([[b"a"]])),
}
