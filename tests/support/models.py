"""The models in tests/models/recorded, which `tools.record models` saved with TensorFlow."""

import json
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parents[1] / "models" / "recorded"
EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"


def encode(array):
    is_text = array.dtype.kind in "OS"
    values = [item.decode() for item in array.ravel().tolist()] if is_text else array.ravel().tolist()
    return {"dtype": "object" if is_text else array.dtype.name, "shape": array.shape, "values": values}


def decode(stored):
    values = [item.encode() if isinstance(item, str) else item for item in stored["values"]]
    return np.array(values, stored["dtype"]).reshape(stored["shape"])


def path_of(name):
    path = RECORDED / name / "model"
    return next(path.glob("*.meta"), path)


def calls_of(name):
    return json.loads((RECORDED / name / "calls.json").read_text())


def make_call(model, call):
    inputs = {key: decode(value) for key, value in call["inputs"].items()}
    if "signature" in call:
        return model.signatures[call["signature"]](**inputs)
    return dict(zip(call["fetches"], model.run(call["fetches"], inputs, call["targets"]), strict=True))
