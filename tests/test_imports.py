"""No module takes part in an import circle. import-linter checks the order of the layers."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import tailrace

PACKAGE = Path(tailrace.__file__).parent


def import_graph(package):
    """The modules that each imports anywhere, also inside functions and only for annotations."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }

    def imported_by(path):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in paths else node.module for name in names)

    return {module: set(imported_by(path)) & paths.keys() - {module} for module, path in paths.items()}


def test_there_is_no_import_circle():
    try:
        TopologicalSorter(import_graph(PACKAGE)).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_a_circle_through_a_function_and_an_annotation_would_be_found(tmp_path):
    (package := tmp_path / "demo").mkdir()
    (package / "a.py").write_text("def f():\n    from demo import b\n")
    (package / "b.py").write_text("if TYPE_CHECKING:\n    from demo.a import f\n")
    assert import_graph(package) == {"demo.a": {"demo.b"}, "demo.b": {"demo.a"}}


def test_no_module_reads_the_dims_of_a_tensor_shape():
    """They may be `Dimension` objects. `lengths` has plain numbers."""
    reading = re.compile(r"(\.shape|TensorShape\([^()]*\))\.dims\b")
    assert not [path for path in PACKAGE.rglob("*.py") if reading.search(path.read_text("utf-8"))]
