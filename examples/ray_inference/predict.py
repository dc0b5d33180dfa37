"""Label many pictures with Ray Data. The model is loaded once, and pickled to each actor.

pip install "ray[data]"
python predict.py
"""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import ray

import tailrace as tr

DIGITS = Path(__file__).parent.parent / "digits"


class Predict:
    def __init__(self, model):
        self.model = model

    def __call__(self, batch):
        return {name: x.numpy() for name, x in self.model(pictures=batch["data"]).items()}


if __name__ == "__main__":
    if not ray.is_initialized():
        ray.init()
    pictures = np.tile(np.float32(json.loads((DIGITS / "pictures.json").read_text())), (5000, 1, 1))
    labelled = ray.data.from_numpy(np.array_split(pictures, 8)).map_batches(
        Predict,
        fn_constructor_args=[tr.load(DIGITS / "model")],
        batch_size=256,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    print("digits:", dict(sorted(Counter(int(row["digit"]) for row in labelled.iter_rows()).items())))
