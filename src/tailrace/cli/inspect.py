"""tailrace inspect"""

import json
import math
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Any

from rich.console import Console

from tailrace.api.values.composite import CompositeSpec, Spec, components
from tailrace.cli import display
from tailrace.cli.request import tags_of
from tailrace.core import registry, shapes
from tailrace.core.dtypes import DType
from tailrace.core.errors import OpError, redact
from tailrace.core.paths.file_policy import Sandbox
from tailrace.core.shapes import Shape
from tailrace.formats import files
from tailrace.formats.checkpoint import is_checkpoint, load_checkpoint
from tailrace.formats.models import contains_saved_model, read_model
from tailrace.graph.nodes import Node
from tailrace.graph.passes.init_op import InitOp
from tailrace.graph.passes.reachability import reachable
from tailrace.saving.load.model import Model, from_file
from tailrace.saving.load.signatures import Signature

Report = dict[str, Any]

_MOST_VARIABLES_SHOWN = 12
_KINDS = {
    "saved_model": "SavedModel",
    "graph": "graph",
    "meta_graph": "meta graph",
    "checkpoint": "checkpoint",
}


def main(options: Namespace) -> None:
    report = describe(options)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _show(
            display.console(),
            report,
            None if options.all or report["kind"] == "checkpoint" else _MOST_VARIABLES_SHOWN,
        )


def describe(options: Namespace) -> Report:
    try:
        file = read_model(options.path, tags_of(options))
    except files.OUTAGES:
        raise
    except OpError:
        if contains_saved_model(options.path) or not is_checkpoint(options.path):
            raise
        reader = load_checkpoint(options.path)
        tensors = [_tensor(name, reader.dtype(name), reader.shape(name)) for name in reader.names()]
        return {"kind": "checkpoint", "path": redact(options.path), "variables": tensors}
    model = from_file(file, options.checkpoint, Sandbox(), initialize=False)
    init = reachable(model.init_ops, {})
    needs = {name: _needs(model, signature) for name, signature in model.signatures.items()}
    if any(node.is_stub for node in chain(init, *needs.values(), () if needs else model.graph)):
        registry.discover()
    setup = InitOp(model.init_ops) if any(node.is_stub for node in init) else None
    for listed in needs.values():
        listed += (setup.runnable.nodes + setup.lacking_for(listed)) if setup else init
    nodes = {node for listed in needs.values() for node in listed} or set(model.graph)
    return {
        "kind": file.kind,
        "path": redact(options.path),
        "tags": sorted(file.meta_graph.meta_info_def.tags),
        "tag_sets": [list(tags) for tags in file.tag_sets],
        "tensorflow_version": file.meta_graph.meta_info_def.tensorflow_version or None,
        "signatures": {
            name: {
                "inferred": file.kind != "saved_model" and not file.meta_graph.signature_def,
                "inputs": _specs(signature.inputs),
                "outputs": _specs(signature.outputs),
                "unsupported": sorted({node.op_name for node in needs[name] if node.is_stub}),
            }
            for name, signature in model.signatures.items()
        },
        "variables": [
            _tensor(v.name, v.dtype, v.shape.lengths)
            | {"trainable": v.trainable, "restored": v.is_initialized()}
            for v in model._loaded_from.reviver.variables
        ],
        "assets": sorted(model.assets.values()),
        "ops": dict(
            sorted(Counter(node.op_name for node in nodes).items(), key=lambda entry: (-entry[1], entry[0]))
        ),
        "unsupported": sorted({node.op_name for node in nodes if node.is_stub}),
    }


def _needs(model: Model, signature: Signature) -> list[Node]:
    fed, fetched = (
        [model.graph.tensor(str(part.name)) for spec in specs.values() for part in components(spec)]
        for specs in (signature.inputs, signature.outputs)
    )
    return reachable([x.node for x in fetched if x not in fed], dict.fromkeys(fed))


def _tensor(name: str | None, dtype: DType, shape: Shape) -> Report:
    return {"name": name, "dtype": dtype.name, "shape": shape}


def _specs(specs: Mapping[str, Spec]) -> Report:
    def describe(spec: Spec) -> Report:
        names = " ".join(str(part.name) for part in components(spec))
        kind = {"kind": spec.kind} if isinstance(spec, CompositeSpec) else {}
        return _tensor(names, spec.dtype, spec.shape.lengths) | kind

    return {key: describe(spec) for key, spec in specs.items()}


def _type(tensor: Report) -> str:
    return f"{tensor.get('kind', '')} {tensor['dtype']}{shapes.show(tensor['shape'])}".strip()


def _show(out: Console, report: Report, most_variables: int | None) -> None:
    notes = [_KINDS[report["kind"]]]
    notes += [f"tags {','.join(report['tags'])}"] if report.get("tags") else []
    notes += [f"from TensorFlow {report['tensorflow_version']}"] if report.get("tensorflow_version") else []
    display.heading(out, report["path"], ", ".join(notes))
    for name, signature in report.get("signatures", {}).items():
        out.print()
        display.heading(out, f"Signature {name}", "inferred from the graph" if signature["inferred"] else "")
        rows = [
            (side[:-1], key, _type(tensor), tensor["name"])
            for side in ("inputs", "outputs")
            for key, tensor in signature[side].items()
        ]
        display.table(out, ["side", "key*", "type", "tensor"], rows)
        if signature["unsupported"]:
            display.heading(out, f"  cannot run without {', '.join(signature['unsupported'])}", style="red")
    if variables := report["variables"]:
        out.print()
        count = sum(math.prod(v["shape"]) for v in variables if shapes.is_known(v["shape"]))
        title = "Tensors" if report["kind"] == "checkpoint" else "Variables"
        display.heading(out, title, f"{len(variables)}, with {count:,} elements")
        shown = variables[:most_variables]
        listed = [(v["name"], _type(v), "" if v.get("restored", True) else "no value") for v in shown]
        display.table(out, ["name*", "type", "note"], listed)
        if len(shown) < len(variables):
            display.heading(out, "", f"and {len(variables) - len(shown)} more; --all lists them")
    if report.get("assets"):
        out.print()
        display.heading(out, "Assets", ", ".join(report["assets"]))
    if "ops" in report:
        out.print()
        display.heading(out, "Ops", f"{sum(report['ops'].values())} nodes of {len(report['ops'])} kinds")
        display.table(out, ["ops"], [[", ".join(f"{op}({n})" for op, n in report["ops"].items())]])
        out.print()
        if report["unsupported"]:
            display.heading(out, f"Unsupported: {', '.join(report['unsupported'])}", style="bold red")
        else:
            display.heading(out, "Every op is supported.", style="green")
