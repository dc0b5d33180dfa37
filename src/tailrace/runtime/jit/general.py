"""One program for the many shapes of a pattern. Each new set of lengths needs a table, and no code."""

from collections.abc import Hashable

from tailrace.compiler.backend import Layout
from tailrace.runtime.jit.native import Native
from tailrace.runtime.jit.shape_patterns import Outline, Pattern

_MOST_LAYOUTS = 512


class General:
    def __init__(self, pattern: Pattern, native: Native) -> None:
        self.pattern, self.native = pattern, native
        self.layouts: dict[Hashable, Layout] = {}  # by the region's key

    def layout(self, key: Hashable, call: Outline) -> Layout | None:
        """None if the program does not serve such a call."""
        value = self.pattern.space.assign(call.numbers) if call.form == self.pattern.form else None
        if value is None or tuple(map(value, self.pattern.numbers)) != call.numbers:
            return None
        if len(self.layouts) >= _MOST_LAYOUTS:
            self.layouts.clear()
        layout = self.layouts[key] = self.native.loaded.layout(self.native.program.assigned(value))
        return layout
