import numpy as np

from tests.support.cases import case, f32, i64, noise, strings

TAG = strings(b"loss")
SCALAR = b"\n\x08\n\x01a\x15\x00\x00\x80?"  # The tag "a" has the value 1.

CASES = {
    "scalar": case("ScalarSummary", TAG, f32(0.1)),
    "several_scalars": case("ScalarSummary", strings([b"a", b"b"]), i64([0, 2**40])),
    "one_tag_for_a_vector": case("ScalarSummary", TAG, f32([1, 2])),
    "histogram_joins_empty_buckets": case("HistogramSummary", TAG, noise(40)),
    "histogram_at_limits": case("HistogramSummary", TAG, np.array([0, 1e-12, -1e-12, 1e30, -1e30])),
    "histogram_of_nothing": case("HistogramSummary", TAG, f32([])),
    "histogram_of_nan": case("HistogramSummary", TAG, f32([1, np.nan])),
    "audio_keeps_the_first": case("AudioSummaryV2", TAG, noise(3, 4, 2), f32(8000), max_outputs=2),
    "one_clip_has_no_number": case("AudioSummaryV2", TAG, noise(2, 4), f32(100.6), max_outputs=1),
    "audio_without_a_rate": case("AudioSummaryV2", TAG, noise(2, 4), f32(0)),
    "tensor": case("TensorSummaryV2", TAG, noise(2, 2), strings(b"\x12\x01x")),
    "strings": case("TensorSummaryV2", TAG, strings([b"a", b""]), strings(b"")),
    "merge": case("MergeSummary", [strings([SCALAR, b""]), strings(SCALAR.replace(b"a", b"b"))]),
    "merge_same_tag": case("MergeSummary", [strings([SCALAR, SCALAR])]),
    "merge_garbage": case("MergeSummary", [strings(b"\xff")]),
}
