"""Load models, save them again in each way, and check each copy in tailrace and in TensorFlow.

Usage: uv run --group tensorflow python -m tools.check_resaving CORPUS [NAME ...]
CORPUS holds the case folders that benchmarks/cases.py describes.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import tailrace as tr
from benchmarks.cases import Case, to_numpy
from tailrace.saving.load.inferred_signatures import signature_between
from tools.oracle import tf

v1 = tf.compat.v1
KEY = "serving_default"


def arrays(library, values):
    parts = library.nest.flatten(values, expand_composites=True)
    return [to_numpy(x.numpy() if hasattr(x, "numpy") else x) for x in parts]


def check(call, outputs):
    names = [f"output {k}" for k in range(len(call.expected))]
    Case(call.folder, {"outputs": names}, call.inputs, call.expected).check(outputs)


class Copies:
    """`before` are calls that the model has had when it is saved, and `after` those that a copy gets."""

    def __init__(self, before, after, folder):
        self.calls, self.folder, case = after, folder, after[0]
        self.spec = spec = case.spec
        if spec["kind"] == "saved_model":
            self.model = tr.load(case.path, spec["tags"])
            self.signature = self.model.signatures[spec["signature"]]
        else:
            checkpoint = str(case.folder / spec["checkpoint"]) if "checkpoint" in spec else None
            self.model = tr.load(case.path, checkpoint=checkpoint)
            self.signature = signature_between(KEY, self.model._loaded_from, spec["inputs"], spec["outputs"])
        for call in before:
            self.signature(**dict(zip(spec["inputs"], call.inputs, strict=True)))
        self.inputs = [f"in_{k}" for k in range(len(case.inputs))]
        self.outputs = [f"out_{k}" for k in range(len(case.expected))]

    def traced(self):
        """The signature inside a new function, for inputs of the shapes that the calls have."""

        def serve(*inputs):
            found = self.signature(**dict(zip(self.spec["inputs"], inputs, strict=True)))
            parts = tr.nest.flatten([found[key] for key in self.spec["outputs"]], expand_composites=True)
            return dict(zip(self.outputs, parts, strict=True))

        specs = []
        for name, *given in zip(self.inputs, *(call.inputs for call in self.calls), strict=True):
            axes = zip(*(x.shape for x in given), strict=True)
            shape = [lengths[0] if len(set(lengths)) == 1 else None for lengths in axes]
            specs.append(tr.TensorSpec(shape, tr.constant(given[0]).dtype, name))
        return tr.function(serve, specs)

    def unchanged(self):
        tr.saved_model.save(self.model, path := self.folder / "unchanged")
        tags, key = ["serve"], None
        if self.spec["kind"] == "saved_model":
            tags, key = self.spec["tags"], self.spec["signature"]
        names = self.spec["inputs"], self.spec["outputs"]
        self.in_session(path, tags, key, *names)
        if key:
            return self.as_object(tr, tr.load(path, tags), key, *names)
        copy = tr.load(path)
        for call in self.calls:
            check(call, arrays(tr, copy.run(names[1], dict(zip(names[0], call.inputs, strict=True)))))
        return None

    def wrapped(self):
        """As a child of a new module. That is loaded, given another variable, and saved once more."""
        root, first, second = tr.Module(), self.folder / "wrapped", self.folder / "extended"
        root.base = self.model
        tr.saved_model.save(root, first, self.traced())
        copy = tr.load(first)
        copy.extra = tr.Variable(1.0)
        tr.saved_model.save(copy, second)
        self.in_session(first, ["serve"], KEY, self.inputs, self.outputs)
        self.as_object(tr, tr.load(second), KEY, self.inputs, self.outputs)
        if copy := self.in_tensorflow(second):
            self.as_object(tf, copy, KEY, self.inputs, self.outputs)

    def frozen(self):
        try:
            graph_def = tr.freeze(self.traced())
        except tr.errors.OpError as error:
            if "cannot hold" in str(error) or "cannot become a constant" in str(error):
                return False
            raise
        path = tr.io.write_graph(graph_def, self.folder, "frozen.pb", as_text=False)
        copy, fetches = tr.load(path), [f"{name}:0" for name in self.outputs]
        with tf.Graph().as_default(), v1.Session() as session:
            tf.import_graph_def(v1.GraphDef.FromString(Path(path).read_bytes()), name="")
            for call in self.calls:
                feeds = {f"{name}:0": x for name, x in zip(self.inputs, call.inputs, strict=True)}
                for library, runner in ((tr, copy), (tf, session)):
                    check(call, arrays(library, runner.run(fetches, feeds)))
        return None

    def trained(self):
        """TensorFlow finds the gradients in a new file that tailrace finds in the original."""
        root = tr.Module()
        root.base, root.weights, root.serve = self.model, list(self.model.trainable_variables), self.traced()
        if not root.weights:
            return False
        tr.saved_model.save(root, path := self.folder / "trained", root.serve)
        try:
            expected = gradients(tr, root.serve, self.calls[0].inputs, root.weights)
        except LookupError:  # An op has no gradient.
            return False
        if all(x is None for x in expected):
            return False
        if not (copy := self.in_tensorflow(path)):
            return False
        found = gradients(tf, copy.serve, self.calls[0].inputs, list(copy.weights))
        scale = max(np.abs(x).max(initial=0) for x in expected if x is not None)
        for variable, theirs, ours in zip(root.weights, found, expected, strict=True):
            theirs, ours = (0 if x is None else x for x in (theirs, ours))
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=2e-3 * scale, err_msg=variable.name)
        return None

    def in_tensorflow(self, path):
        """None if TensorFlow refuses the original in the same words, as for a type of another package."""
        try:
            return tf.saved_model.load(str(path))
        except ValueError as error:
            try:
                tf.saved_model.load(self.calls[0].path, self.spec.get("tags"))
            except (ValueError, OSError) as original:
                if str(original) == str(error):
                    return None
            raise error

    def as_object(self, library, copy, key, inputs, outputs):
        for call in self.calls:
            found = copy.signatures[key](**dict(zip(inputs, map(library.constant, call.inputs), strict=True)))
            check(call, arrays(library, [found[name] for name in outputs]))

    def in_session(self, path, tags, key, inputs, outputs):
        with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session:
            meta_graph = v1.saved_model.load(session, tags, str(path))
            if key:
                signature, tensor = meta_graph.signature_def[key], v1.saved_model.get_tensor_from_tensor_info
                inputs = [signature.inputs[name].name for name in inputs]
                outputs = [tensor(signature.outputs[name]) for name in outputs]
                outputs = tf.nest.flatten(outputs, expand_composites=True)
            for call in self.calls:
                check(call, arrays(tf, session.run(outputs, dict(zip(inputs, call.inputs, strict=True)))))


def gradients(library, serve, inputs, variables):
    with library.GradientTape() as tape:
        outputs = serve(*map(library.constant, inputs)).values()
        losses = [library.reduce_sum(library.sin(y)) for y in outputs if y.dtype.is_floating]
    found = tape.gradient(losses, variables) if losses else []
    return [x if x is None else library.convert_to_tensor(x).numpy() for x in found]


# Each raises if a copy is wrong, and gives False if it does not apply to the model.
WAYS = (Copies.unchanged, Copies.wrapped, Copies.frozen, Copies.trained)


def main(corpus, *names):
    passed, failures = dict.fromkeys((way.__name__ for way in WAYS), 0), 0
    for file in sorted(Path(corpus).glob("*/case.json")):
        case = Case.read(file.parent)
        if case.spec["kind"] == "checkpoint" or (names and file.parent.name not in names):
            continue
        for way in WAYS:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    passed[way.__name__] += way(Copies([], [case], Path(folder))) is not False
                except Exception as error:
                    failures += 1
                    print(f"{file.parent.name}, {way.__name__}: {error!r:.600}", flush=True)
    print(f"passed: {passed}; failed: {failures}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
