"""Get a region's programs from the cache on disk, or compile them, here or in the helper process."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from tailrace.compiler import backend_for, cache
from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.ir.program import Program, ProgramArgument
from tailrace.compiler.passes.specialize import NotCompilableError
from tailrace.graph.nodes import Function
from tailrace.graph.pickling import Portable
from tailrace.runtime.jit.shape_patterns import ShapePattern

_MOST_PROGRAMS_TRIED = 16
_DIGITS_OF_A_FORM = 24  # of a key. The rest tell its general programs apart.


class Specification(NamedTuple):
    """What to compile a function for: one call's arguments, or all like them that follow a pattern."""

    concrete: Sequence[ProgramArgument]
    kinds: Sequence[Hashable]  # of the arguments that the caller passes, which come first; see `CallShapes`
    pattern: ShapePattern | None = None
    is_stand_in: bool = False  # The program was compiled on a machine with other instructions or threads.

    @property
    def arguments(self) -> Sequence[ProgramArgument]:
        return self.pattern.arguments(self.concrete, len(self.kinds)) if self.pattern else self.concrete


class ProgramStore:
    def __init__(self, function: Function, options: CompileOptions) -> None:
        self._function, self._options = function, options

    def load(self, wanted: Specification) -> Program | None:
        data = cache.read(cache.for_threads(self._key(wanted), self._options), self._options)
        return None if data is None else _decoded(data)[1]

    def programs_like(
        self, exact: Specification, takes_exact: bool, takes_general: bool, takes_stand_ins: bool
    ) -> Iterator[tuple[Specification, Program]]:
        """Those that may serve a call, the best first. Of general ones, that is the last used."""
        if takes_exact and (program := self.load(exact)):
            yield exact, program
        prefixes = [self._key(exact)] * (takes_exact and takes_stand_ins)
        prefixes += [self._form_key(exact)] * takes_general
        keys = [key for prefix in prefixes for key in cache.keys_from(prefix)[:_MOST_PROGRAMS_TRIED]]
        own = [key for key in keys if key.endswith(cache.for_threads("", self._options))]
        yield from self._read(exact, own, self._options)
        if takes_stand_ins and keys:
            stand_in = exact._replace(is_stand_in=True)
            yield from self._read(stand_in, [key for key in keys if key not in own], self._options)
            for target in backend_for(self._options.target).older_targets(self._options):
                yield from self._read(stand_in, keys, replace(self._options, target=target))

    @staticmethod
    def _read(
        like: Specification, keys: Sequence[str], options: CompileOptions
    ) -> Iterator[tuple[Specification, Program]]:
        for key in keys:
            if (data := cache.read(key, options)) is not None:
                pattern, program = _decoded(data)
                yield like._replace(pattern=pattern), program

    def save(self, wanted: Specification, program: Program) -> None:
        data = json.dumps(wanted.pattern).encode() + b"\n" + program.to_bytes()
        cache.write(cache.for_threads(self._key(wanted), self._options), program.target, data)

    @cached_property
    def _fingerprint(self) -> str:
        return cache.fingerprint(self._function)

    def _key(self, wanted: Specification) -> str:
        if wanted.pattern is None:
            return cache.key(self._fingerprint, wanted.concrete, self._options)
        return self._form_key(wanted) + cache.key_of(json.dumps(wanted.pattern))[_DIGITS_OF_A_FORM:]

    def _form_key(self, like: Specification) -> str:
        """The dtypes of what the caller passes are part of the function."""
        held = [a for k, a in enumerate(like.concrete) if k >= len(like.kinds) or a.static.content]
        return cache.key(repr((self._fingerprint, like.kinds)), held, self._options)[:_DIGITS_OF_A_FORM]


def _decoded(data: bytes) -> tuple[ShapePattern | None, Program]:
    line, _, rest = data.partition(b"\n")
    if (fields := json.loads(line)) is None:
        return None, Program.from_bytes(rest)
    pattern = ShapePattern(*fields)
    return pattern._replace(samples=[(k, n) for k, n in pattern.samples]), Program.from_bytes(rest)


def compile_here(
    function: Function,
    wanted: Specification,
    options: CompileOptions,
    show: Callable[[str, str], None] | None = None,
) -> Program:
    from tailrace.compiler.pipeline import compile_function

    return compile_function(function, wanted.arguments, options, show)


def compile_in_helper(function: Function, wanted: Specification, options: CompileOptions) -> Program:
    """For a job of the background thread."""
    from tailrace.core.process import background

    background.start_helper()  # It imports the compiler while this process loads LLVM.
    options = replace(options, target=backend_for(options.target).target(options))
    outcome = background.call(_compiled, Portable(function), wanted, options)
    if isinstance(outcome, bytes):
        return Program.from_bytes(outcome)
    raise NotCompilableError(function.nodes[outcome[0]], outcome[1])


def _compiled(
    sent: Function | Portable, wanted: Specification, options: CompileOptions
) -> bytes | tuple[int, str]:
    """The program, or the number of the node that refused and why."""
    function = sent if isinstance(sent, Function) else sent.function
    try:
        return compile_here(function, wanted, options).to_bytes()
    except NotCompilableError as error:
        return function.nodes.index(error.node), error.reason
