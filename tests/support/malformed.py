"""Malformed input that TensorFlow computes something from, and that we refuse.

Each test reads the inputs and TensorFlow's answers, never our complaint, so no wrong refusal is excused.
"""

import re
from dataclasses import replace

import numpy as np
from google.protobuf.message import DecodeError

from tailrace.core import registry
from tailrace.core.protos.events import SummaryMetadata
from tests.support.worker import Refusal

FAULTS = []


def fault(ops):
    """The test takes the trial, and the inputs and attributes together by name."""

    def register(test):
        FAULTS.append((ops, test))
        return test

    return register


def is_malformed(t):
    op = registry.lookup(t.case.op)
    named = {x.name: value for x, value in zip(op.inputs, t.case.inputs, strict=True)} | t.case.attrs
    tests = (test for ops, test in FAULTS if re.fullmatch(ops, op.name))
    return isinstance(t.theirs, list) and any(test(t, named) for test in tests)


_RANKS = {
    "SparseCrossHashed": {"num_buckets": 0, "strong_hash": 0, "salt": 1},
    "MatrixDiagPartV.": {"padding_value": 0},
    "StatelessRandomUniformInt": {"minval": 0, "maxval": 0},
    "ParseExample": {"sparse_keys": 0, "dense_keys": 0},
    "ParseSequenceExample": {"serialized": 1},
    "TensorSummaryV2": {"tag": 0},
    "FusedPadConv2D": {"input": 4},
    "MaxPool.*V2": {"ksize": 1, "strides": 1},
    "RaggedBincount": {"splits": 1},
    "RaggedGather": {"params_nested_splits": 1},
    "RaggedTensorToSparse": {"rt_nested_splits": 1},
    "XlaDynamicSlice": {"start_indices": 1, "size_indices": 1},
}


def _each(argument):
    return argument if isinstance(argument, list) else [argument]


@fault("|".join(_RANKS))
def wrong_rank(t, given):
    ranks = next(ranks for ops, ranks in _RANKS.items() if re.fullmatch(ops, t.case.op))
    return any(x.ndim != rank for name, rank in ranks.items() for x in _each(given[name]))


@fault("(Sigmoid|Tanh|Reciprocal|R?[sS]qrt)Grad")
def gradient_of_another_shape(t, given):
    return given["y"].shape != given["dy"].shape


@fault(".*(Conv|Pool).*")
def impossible_window(t, given):
    """A step is below 1, or goes over the batch, or over the channels along with space."""
    for name in ("ksize", "strides", "dilations"):
        batch, *space, channels = np.ravel(given.get(name, [1, 1]))
        pools_channels = t.case.op in ("MaxPool", "MaxPoolV2") and np.array_equal(
            given["ksize"], given["strides"]
        )
        if min(batch, *space, channels) < 1 or batch > 1 or (channels > 1 and not pools_channels):
            return True
    return bool(given.get("explicit_paddings")) and given["padding"] != "EXPLICIT"


@fault("Conv.D(Backprop.*)?")
def impossible_filter(t, given):
    """It has no taps or input channels, or its outputs cannot be shared among the groups."""
    *taps, fan_in, fan_out = given["filter"].shape if "filter" in given else given["filter_sizes"]
    return 0 in (*taps, fan_in) or (
        "input" in given and fan_out % max(given["input"].shape[-1] // fan_in, 1) > 0
    )


@fault("AvgPool(3D)?Grad")
def gradient_of_another_pool(t, given):
    images = np.zeros(given["orig_input_shape"], np.float32)
    pooled = t.ask(replace(t.case, op=t.case.op.removesuffix("Grad"), inputs=(images,)))
    return isinstance(pooled, Refusal) or pooled[0].shape != given["grad"].shape


@fault("ScaleAndTranslateGrad")
def gradient_of_no_pixels(t, given):
    return 0 in given["grads"].shape[1:3]


@fault("MaxPoolGradWithArgmax")
def position_outside_the_input(t, given):
    return given["argmax"].min(initial=0) < 0


@fault("(Ragged|Sparse)Bincount")
def too_few_weights(t, given):
    return given["weights"].size not in (0, given["values"].size)


@fault("SparseBincount")
def negative_value(t, given):
    return (given["values"] < 0).any()


@fault("Einsum")
def label_of_two_lengths(t, given):
    lengths = {}
    for term, x in zip(given["equation"].split("->")[0].split(","), given["inputs"], strict=True):
        first, _, last = term.partition("...")
        for label, length in [
            *zip(first, x.shape, strict=False),
            *zip(last[::-1], x.shape[::-1], strict=False),
        ]:
            lengths.setdefault(label, set()).add(length)
    return any(len(found) > 1 for found in lengths.values())


@fault("QuantizeAndDequantizeV3|QuantizeV2")
def reversed_range(t, given):
    low, high = t.case.inputs[1:3]
    return given.get("range_given", True) and not (low <= high).all()


@fault("QuantizeV2|Dequantize")
def negative_axis(t, given):
    return given.get("axis", -1) < -1


def _are_splits(x):
    return x.ndim == 1 and x.size and x[0] == 0 and (np.diff(x) >= 0).all()


@fault("RaggedBincount")
def splits_out_of_order(t, given):
    return not _are_splits(given["splits"])


@fault("RaggedTensorToTensor")
def broken_partitions(t, given):
    count = None  # of the rows that the next partition must describe
    for kind, x in zip(given["row_partition_types"], given["row_partition_tensors"], strict=True):
        if x.ndim != (kind != "FIRST_DIM_SIZE"):
            return True
        if kind == "ROW_SPLITS" and not (_are_splits(x) and count in (None, len(x) - 1)):
            return True
        if kind == "VALUE_ROWIDS" and x.max(initial=-1) >= count:
            return True
        count = x[-1] if kind == "ROW_SPLITS" else x.size if x.ndim else x
    return False


@fault("RaggedCross")
def indices_without_values(t, given):
    return any(
        x.shape != (len(y), 2) for x, y in zip(given["sparse_indices"], given["sparse_values"], strict=True)
    )


@fault("Sparse(Reorder|FillEmptyRows)")
def negative_length(t, given):
    return (t.case.inputs[2] < 0).any()


@fault("EditDistance")
def sequences_out_of_order(t, given):
    return any(x[:, :-1].tolist() != sorted(x[:, :-1].tolist()) for x in t.case.inputs[::3])


@fault("EditDistance|SetSize|SparseReduce.*")
def index_outside_the_shape(t, given):
    tensors = zip(t.case.inputs[::3], t.case.inputs[2::3], strict=False)
    return any(((indices < 0) | (indices >= shape)).any() for indices, shape in tensors)


@fault("CropAndResizeGradBoxes")
def endless_box(t, given):
    return not np.isfinite(given["boxes"]).all()


@fault("Parse.*")
def key_that_is_not_text(t, given):
    keys = (key for name in given if name.endswith("keys") for x in _each(given[name]) for key in np.ravel(x))
    return any(isinstance(key, bytes) and key.decode(errors="ignore").encode() != key for key in keys)


@fault("Unpack")
def no_parts(t, given):
    return given["num"] == 0 and given["value"].shape[given.get("axis", 0)] > 0


@fault("LSTMBlockCell(Grad)?|BlockLSTMGrad(V2)?")
def cells_that_do_not_fit(t, given):
    *steps, features = given["x"].shape
    cells = given["h_prev"].shape[-1]
    wanted = {
        "x": (*steps, features),
        "w": (features + cells, 4 * cells),
        "b": (4 * cells,),
        "seq_len_max": (),
    }
    wanted |= dict.fromkeys(["wci", "wcf", "wco"], (cells,)) | dict.fromkeys(
        ["cs_prev", "h_prev"], (steps[-1], cells)
    )
    arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    return any(x.shape != wanted.get(name, (*steps, cells)) for name, x in arrays.items())


@fault(".*Summary(V2)?")
def tag_that_is_not_text(t, given):
    tags = np.ravel(given.get("tag", given.get("tags", [])))
    return any(tag.decode(errors="ignore").encode() != tag for tag in tags)


@fault("EncodeProto")
def negative_size(t, given):
    return (given["sizes"] < 0).any()


@fault("TensorSummaryV2")
def metadata_that_is_no_message(t, given):
    try:
        SummaryMetadata.FromString(given["serialized_summary_metadata"].item())
    except (DecodeError, ValueError):
        return True
    return False


@fault("StatelessRandomGammaV[23]")
def no_variates_to_fit(t, given):
    shape, alpha = given["shape"].ravel().tolist(), given["alpha"]
    return 0 in shape and tuple(shape[len(shape) - alpha.ndim :]) != alpha.shape


@fault("RandomIndexShuffle")
def rounds_without_keys(t, given):
    return given.get("rounds", 4) < 4 or given.get("rounds", 4) % 2 == 1
