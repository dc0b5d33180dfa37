"""tailrace run"""

import json
from argparse import Namespace

import numpy as np

from tailrace.cli import arrays
from tailrace.cli.request import flat_outputs, open_model, output_names, resolve
from tailrace.core import shapes
from tailrace.core.errors import redact
from tailrace.core.process.with_blocks import call_with
from tailrace.runtime.jit.tiering import Purpose, purpose


def main(options: Namespace) -> None:
    signature, inputs = resolve(open_model(options, options.precision), options)
    if options.output:
        arrays.check_destination(options.output, len(output_names(signature)))
    # A first call is usually interpreted, in float32.
    why = Purpose.ANSWER if signature.loaded.precision == "float32" else Purpose.WARM_UP
    tensors = call_with(purpose, why, flat_outputs, signature, inputs)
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
