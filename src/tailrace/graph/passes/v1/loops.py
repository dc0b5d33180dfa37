"""Frames to While.

A loop variable is Merge(Enter(initial), NextIteration(next)). Its Switch on the loop's LoopCond
gives the body its value on one side and an Exit the final one on the other. Any other Enter
brings in a value that stays the same.
"""

from collections import defaultdict
from collections.abc import Sequence

from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.graph.nodes import (
    Function,
    Node,
    Output,
    dependencies,
    in_order,
    new_node,
    placeholder,
)
from tailrace.graph.passes.copying import rewire
from tailrace.graph.passes.v1.outlining import Boundary, identity, is_reference
from tailrace.ops.control.v1_frames import ENTER, EXIT, MERGE, NEXT_ITERATION, SWITCH

Path = tuple[str, ...]


def replace_loops(function: Function, nodes: Sequence[Node]) -> Function:
    if not any(node.op_name in (*ENTER, *EXIT, *NEXT_ITERATION) for node in nodes):
        return function
    paths = _frame_paths(nodes)
    for root in function.roots:
        if _outward(root, paths):
            fix = "fetch the loop's result instead"
            raise InvalidArgumentError("it is inside a loop, so it has no single value", fix=fix).at(
                root.place
            )
    frames: defaultdict[str, list[Node]] = defaultdict(list)
    for node, path in paths.items():
        if path:
            frames[path[0]].append(node)
    moved: dict[Output, Output] = {}
    for name, members in frames.items():
        moved |= _replace_loop(name, members, paths)
    return rewire(function, moved, {old.node: new.node for old, new in moved.items()})


def _outward(node: Node, paths: dict[Node, Path]) -> Path:
    """The frame of the node's outputs."""
    return paths[node][:-1] if node.op_name in EXIT else paths[node]


def _frame_paths(nodes: Sequence[Node]) -> dict[Node, Path]:
    """The nested frames that each node runs in. An Enter and an Exit count as inside."""

    def earlier(node: Node) -> list[Node]:
        back = NEXT_ITERATION if node.op_name in MERGE else ()
        return [other for other in dependencies(node) if other.op_name not in back]

    paths: dict[Node, Path] = {}
    for node in in_order(nodes, earlier):
        found = {_outward(other, paths) for other in earlier(node)}
        path = max(found, key=len, default=())
        if found - {path, ()} or (not path and node.op_name in (*EXIT, *NEXT_ITERATION)):
            raise InvalidArgumentError("its inputs do not come from one loop's frame").at(node.place)
        paths[node] = (*path, node.attrs["frame_name"]) if node.op_name in ENTER else path
    return paths


def _replace_loop(name: str, members: list[Node], paths: dict[Node, Path]) -> dict[Output, Output]:
    """What takes the place of each of the loop's Exit nodes: as a rule, an output of its While."""

    def own(op_names: Sequence[str]) -> list[Node]:
        return [node for node in members if node.op_name in op_names and len(paths[node]) == 1]

    def unusual(node: Node) -> Exception:
        return UnimplementedError(f"loop {name!r} does not have the form that tf.while_loop gives it").at(
            node.place
        )

    merges = [node for node in own(MERGE) if any(x.node.op_name in NEXT_ITERATION for x in node.inputs)]
    conditions = own(["LoopCond"])
    if len(conditions) != 1:
        raise unusual(members[0])
    numbers = {Output(merge, 0): k for k, merge in enumerate(merges)}
    gates = [node for node in own(SWITCH) if node.inputs[1].node in conditions]
    # Where an optimiser finds that the body never runs, it leaves variables with no Merge.
    unchanged = {node: node.inputs[0].node for node in gates if node.inputs[0].node.op_name in ENTER}
    switches = {node: numbers.get(node.inputs[0]) for node in gates if node not in unchanged}
    enters, nexts = [], []
    for merge in merges:
        first, *rest = sorted((x.node for x in merge.inputs), key=lambda node: node.op_name in NEXT_ITERATION)
        if first.op_name not in ENTER or len(rest) != 1:
            raise unusual(merge)
        enters.append(first)
        nexts += rest
    exits = [node for node in own(EXIT) if node.inputs[0].node not in unchanged]
    for node in (*switches, *exits):
        if switches.get(node.inputs[0].node if node.op_name in EXIT else node) is None:
            raise unusual(node)

    def is_inside(node: Node) -> bool:
        return _outward(node, paths)[:1] == (name,)

    def keeps_its_reference(k: int) -> bool:
        x = nexts[k].inputs[0]
        while x.is_reference and x.node.inputs and x.node.op_name not in MERGE and x.node not in switches:
            x = x.node.inputs[0]
        return x.is_reference and switches.get(x.node) == k and is_reference(enters[k].inputs[0])

    # A loop variable that names one TF1 variable throughout is captured, so that it can be assigned to.
    named = {k: enters[k] for k in range(len(merges)) if keeps_its_reference(k)}
    varying = set(enters) - set(named.values())
    boundary = Boundary([node for node in members if node not in varying], is_inside)

    def part(label: str, results: list[Output]) -> Function:
        params = [placeholder(merge.name, merge.attrs["T"]) for merge in merges]
        values = [
            identity(x.node.name, named[k].inputs[0]) if k in named else x for k, x in enumerate(params)
        ]
        moved = dict(zip(numbers, values, strict=True))
        moved |= {Output(node, 1): values[k] for node, k in switches.items() if k is not None}
        moved |= {Output(node, 1): identity(node.name, node.inputs[0]) for node in unchanged}
        for node in (*own(ENTER), *conditions):
            if node not in varying:
                moved[Output(node, 0)] = identity(node.name, node.inputs[0], node.control_inputs)
        stand_ins = {old.node: new.node for old, new in moved.items()}
        return boundary.function(
            f"{name}/{label}", params, results, moved, stand_ins, returns_captures=label == "body"
        )

    loop = new_node(
        name,
        "While",
        [*(node.inputs[0] for node in enters), *boundary.captures],
        [*boundary.controls, *(other for node in enters for other in node.control_inputs)],
        T=[*(merge.attrs["T"] for merge in merges), *boundary.types],
        cond=part("cond", [Output(conditions[0], 0)]),
        body=part("body", [identity(node.name, node.inputs[0], node.control_inputs) for node in nexts]),
    )
    finals = {Output(node, 0): Output(loop, switches[node.inputs[0].node] or 0) for node in exits}
    for node in own(EXIT):
        if enter := unchanged.get(node.inputs[0].node):
            finals[Output(node, 0)] = identity(node.name, enter.inputs[0], [loop])
    return finals
