"""Teach the reader of handwritten digits to read a seven-segment display, save it and serve it.

Usage: python examples/fine_tune/train.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from rich.progress import Progress

import tailrace as tr

HANDWRITING_READER = Path(__file__).parents[1] / "digits" / "model"
STEPS, BATCH = 600, 64

# The rows and columns of each segment, and the segments that each digit lights.
SEGMENTS = {
    "a": np.s_[0, 2:6],
    "b": np.s_[:4, 5],
    "c": np.s_[3:7, 5],
    "d": np.s_[6, 2:6],
    "e": np.s_[3:7, 2],
    "f": np.s_[:4, 2],
    "g": np.s_[3, 2:6],
}
LIT = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def displays(rng, count):
    """Noisy pictures that are a little off centre, and their digits."""
    pictures, digits = np.zeros((count, 8, 8), np.float32), rng.integers(10, size=count)
    for picture, digit in zip(pictures, digits, strict=True):
        for segment in LIT[digit]:
            picture[SEGMENTS[segment]] = rng.uniform(10, 16)
        picture[:] = np.roll(picture + rng.uniform(0, 3, (8, 8)), rng.integers([0, -1], 2), (0, 1))
    return pictures.clip(0, 16), digits


def fine_tune(model, rng):
    optimizer, variables = tr.optimizers.AdamW(0.005), model.trainable_variables

    @tr.function
    def step(pictures, digits):
        with tr.GradientTape() as tape:
            # The model gives only its best guess: make it surer when right, and less sure when wrong.
            answer = model.read(pictures)
            is_right, confidence = tr.equal(answer["digit"], digits), answer["confidence"]
            loss = -tr.reduce_mean(tr.math.log(tr.where(is_right, confidence, 1 - confidence) + 1e-6))
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    with Progress() as progress:
        bar = progress.add_task("training", total=STEPS)
        for _ in range(STEPS):
            loss = step(*displays(rng, BATCH))
            progress.update(bar, advance=1, description=f"loss {float(loss):.4f}")


def report(when, model, pictures, digits):
    answer = model.signatures["serving_default"](pictures=pictures)
    print(f"{when}: {np.mean(answer['digit'].numpy() == digits):.1%} right")


def main(folder):
    rng, model = np.random.default_rng(0), tr.saved_model.load(HANDWRITING_READER)
    held_out = displays(rng, 500)
    report("before", model, *held_out)
    fine_tune(model, rng)
    tr.saved_model.save(model, folder)
    report("saved and loaded again", tr.load(folder), *held_out)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
