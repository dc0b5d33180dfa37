"""tailrace run"""

import json
from argparse import Namespace

import numpy as np

from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.cli import arrays
from tailrace.cli.request import open_model, resolve
from tailrace.core import shapes
from tailrace.core.errors import redact


def main(options: Namespace) -> None:
    signature, inputs = resolve(open_model(options), options)
    names = [
        key if isinstance(spec, TensorSpec) else f"{key}.{part}"
        for key, spec in signature.outputs.items()
        for part in ([""] if isinstance(spec, TensorSpec) else spec.component_names)
    ]
    if options.output:
        arrays.check_destination(options.output, len(names))
    results = signature(**inputs)
    parts = (
        part
        for key, spec in signature.outputs.items()
        for part in ([results[key]] if isinstance(spec, TensorSpec) else spec.parts_of(results[key]))
    )
    tensors = dict(zip(names, parts, strict=True))
    outputs = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    if options.output:
        arrays.write(options.output, outputs)
    if options.json:
        written = {name: {"dtype": x.dtype.name, "shape": x.shape.as_list()} for name, x in tensors.items()}
        print(
            json.dumps({"file": redact(options.output), "outputs": written})
            if options.output
            else arrays.to_json(outputs)
        )
        return
    from tailrace.cli import display

    out = display.console()
    for name, array in outputs.items():
        note = f"{tensors[name].dtype}{shapes.show(array.shape)}"
        display.heading(
            out, name, f"{note} saved in {redact(options.output)}" if options.output else note, "bold cyan"
        )
        if not options.output:
            out.print(
                display.text(np.array2string(array, min(out.width, 120), formatter={"object": _quoted})),
                soft_wrap=True,
            )


def _quoted(item: object) -> str:
    return (
        json.dumps(item.decode(errors="backslashreplace"), ensure_ascii=False)
        if isinstance(item, bytes)
        else repr(item)
    )
