"""Versions of a small model whose answers tell which one gave them, and a manager that is polled by hand."""

import itertools
import os

import numpy as np

import tailrace as tr
from tailrace.serving.servables import inference
from tailrace.serving.settings import Loading, Polling
from tailrace.serving.versions.manager import ModelManager, config_for

WORDS = [f"word{number}" for number in range(300)]
VOCABULARY = "assets/words.txt"
# In the manager's own time, which passes only when a test says so. The files' real ages are small beside it.
SETTLE, RETRY, DOUBT = 1e4, 1e6, 1e8

_moments = itertools.count(1)


def save_version(folder, offset, words=WORDS):
    """It gives a word's line in the vocabulary, or -1, plus the offset. Returns its files, by name."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    (vocabulary := folder.parent / "words.txt").write_text("".join(f"{word}\n" for word in words))
    module, index = tr.Module(), tr.lookup.TextFileIndex
    module.offset = tr.Variable(np.int64(offset))
    lines = tr.lookup.TextFileInitializer(
        str(vocabulary), tr.string, index.WHOLE_LINE, tr.int64, index.LINE_NUMBER
    )
    module.table = tr.lookup.StaticHashTable(lines, -1)
    serve = tr.function(
        lambda word: {"id": module.table.lookup(word) + module.offset},
        input_signature=[tr.TensorSpec([None], tr.string)],
    )
    tr.saved_model.save(module, str(folder), signatures=serve)
    vocabulary.unlink()
    return {
        x.relative_to(folder).as_posix(): x.read_bytes() for x in sorted(folder.rglob("*")) if x.is_file()
    }


def write_files(folder, contents):
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        os.utime(folder / name, (0, next(_moments)))  # The system's clock may not have ticked since the last.


def offset_of(servable):
    """It asks for the last word, so it is right only if the whole vocabulary was read."""
    call = inference.predict(servable, "", {"word": np.array([WORDS[-1].encode()], object)})
    return int(call.finish(call.endpoint.run(call.arguments))["id"][0]) - len(WORDS) + 1


class PolledByHand(ModelManager):
    def __init__(self, base=None, load=None, **polling):
        self.now = 0.0
        times = {"settle_seconds": SETTLE, "load_retry_seconds": RETRY, "doubt_seconds": DOUBT}
        loader = {"load": load} if load else {}
        super().__init__(Loading(), Polling(**times | polling), clock=lambda: self.now, **loader)
        if base:
            self.configure(config_for("m", str(base)))

    def after(self, seconds):
        self.now += seconds
        self.poll()

    def settle(self):
        """Long enough to pass over a broken version and load the next. Gives the versions that serve."""
        for _ in range(3):
            self.after(SETTLE)
        return self.versions

    @property
    def versions(self):
        return [servable.version for servable in self.servables()]

    def states(self, name="m"):
        return {x.version: x.State.Name(x.state) for x in self.status(name).model_version_status}

    def error_of(self, version):
        return self.status("m", version).model_version_status[0].status.error_message
