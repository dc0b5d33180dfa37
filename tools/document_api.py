"""Write docs/api.md, and the last section of docs/standing-in.md, from TensorFlow's public names.

Usage: uv run --group test python -m tools.document_api [--check]
"""

import sys
import textwrap
from operator import attrgetter
from pathlib import Path

import tailrace as tr

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "standin/src"))  # Installing the stand-in would rule out the real TensorFlow.

from tailrace_standin import lookup  # noqa: E402

V1 = "compat.v1"
LISTS = "<!-- tools/document_api.py writes the rest of this page. -->\n"


def listing(names, start="", indent=""):
    words = ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))
    return textwrap.fill(words, 110, initial_indent=start, subsequent_indent=indent) + "\n"


def present_names():
    """Those of TF2, without the ones that only the stand-in has, such as `keras`."""
    for module in lookup.public_modules():
        if not module.startswith(V1) and (names := lookup.names_in(module)):
            space = attrgetter(module)(tr) if module else tr
            names = [x for x in names if x[0] != "_" and hasattr(space, x)]
            if names := [x for x in names if not lookup.is_namespace(getattr(space, x))]:
                yield f"\n## {f'tr.{module}'.rstrip('.')}\n\n{listing(names)}"


def left_out_names():
    """A module that has none of its names counts as one name of its parent's."""
    modules = lookup.public_modules()
    left_out = {module: set(lookup.left_out_of(module)) for module in modules}
    for module in modules:
        if not lookup.names_in(module):
            parent, _, name = module.rpartition(".")
            del left_out[module]
            left_out.get(parent, set()).add(name)

    def rows(names_by_module):
        return [
            listing(names, f"- **{f'tf.{module}'.rstrip('.')}:** ", "  ")
            for module, names in names_by_module.items()
            if names
        ]

    yield "\n"
    yield from rows({module: names for module, names in left_out.items() if not module.startswith(V1)})
    yield f"\n`{V1}` also lacks these:\n\n"
    yield from rows(
        {
            module: names - left_out.get(module.removeprefix(V1).lstrip("."), set())
            for module, names in left_out.items()
            if module.startswith(V1)
        }
    )


def main():
    for name, lists in (("docs/api.md", present_names), ("docs/standing-in.md", left_out_names)):
        old = (ROOT / name).read_text("utf-8")
        new = old[: old.index(LISTS)] + LISTS + "".join(lists())
        if "--check" not in sys.argv:
            (ROOT / name).write_text(new, "utf-8")
        elif old != new:
            sys.exit(f"{name} is out of date; run: uv run --group test python -m tools.document_api")


if __name__ == "__main__":
    main()
