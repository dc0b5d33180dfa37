"""Random programs give plain Python's results, whether their control flow is Python's or the graph's."""

import os
import random
import runpy
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import tailrace as tr

SEEDS = range(int(os.environ.get("TAILRACE_TEST_SEEDS", 10)))
INPUTS = [(0, 1), (3, 2), (5, 5), (-2, 7)]


class Writer:
    """Writes a function of two integers. With `is_plain`, it also uses what only Python's values allow."""

    def __init__(self, seed, is_plain):
        self.random, self.is_plain, self.serial = random.Random(seed), is_plain, 0

    def pick(self, *options):
        return self.random.choice(options)

    def number(self, names, depth=2):
        if not depth or self.random.random() < 0.3:
            return self.pick(*names, *names, str(self.random.randrange(5)))
        a, b = self.number(names, depth - 1), self.number(names, depth - 1)
        forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * {b} % 11)", f"halved({a})", f"max({a}, {b})"]
        return self.pick(*forms, f"({a} if {self.test(names, depth - 1)} else {b})")

    def test(self, names, depth=2):
        a, b = self.pick(*names), self.number(names, 1 if depth else 0)
        if not depth or self.random.random() < 0.6:
            return self.pick(f"{a} < {b}", f"{a} % 2 == 0", f"{a} != {b}", f"0 <= {a} < {b}")
        p, q = self.test(names, depth - 1), self.test(names, depth - 1)
        return self.pick(f"({p} and {q})", f"({p} or {q})", f"(not {p})")

    def block(self, names, depth, in_loop, may_jump=True):
        names, lines = list(names), []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(names, depth, in_loop, may_jump)
        if may_jump and depth < 3 and self.random.random() < 0.35:
            lines.append(self.pick(f"return {self.number(names)}", *["break", "continue"] * 2 * in_loop))
        return [f"    {line}" for line in lines]

    def statement(self, names, depth, in_loop, may_jump):
        self.serial += 1
        fresh, target = f"t{self.serial}", self.pick("a", "b", "c", "box.value", "table['key']")
        kinds = ["assign", "new", "add", *["if", "if", "for", "while", "both"] * bool(depth)]
        kinds += ["log", "log", "unbind", "raise", *["try", "with"] * bool(depth)] * self.is_plain

        def block(*more, loops=in_loop, jumps=may_jump):
            return self.block([*names, *more], depth - 1, loops, jumps)

        def orelse():
            return ["else:", *block()] if self.random.random() < 0.4 else []

        match self.pick(*kinds):
            case "assign":
                return [f"{target} = {self.number(names)} % 17"]
            case "add":
                return [f"{target} += {self.number(names)} % 5"]
            case "new":
                lines = [f"{fresh} = {self.number(names)}"]
            case "both":
                first, second = (f"    {fresh} = {self.number(names)}" for _ in range(2))
                lines = [f"if {self.test(names)}:", *block(), first, "else:", *block(), second]
            case "if":
                return [f"if {self.test(names)}:", *block(), *orelse()]
            case "for":
                header = f"for {fresh} in range((x + {self.number(names)}) % 4):"
                return [header, *block(fresh, loops=True), *orelse()]
            case "while":
                test = self.pick(
                    f"{fresh} < 3", f"{fresh} < 3 and {self.test(names)}", f"(w{fresh} := {fresh}) < 2"
                )
                body = [f"    {fresh} += 1", *block(fresh, loops=True)]
                return [f"{fresh} = x * 0", f"while {test}:", *body, *orelse()]
            case "log":
                return [f"log.append({self.number(names)})"]
            case "unbind":
                return [f"if {self.test(names)}:", "    del c"]
            case "raise":
                return [f"if {self.test(names)}:", f"    raise KeyError({self.serial})"]
            case "try":
                handler = ["except (KeyError, UnboundLocalError):", *block()]
                return ["try:", *block(), *handler, *orelse(), "finally:", *block(jumps=False)]
            case "with":
                return [f"with guarded(log, {self.test(names)}):", *block()]
        names.append(fresh)
        return lines

    def source(self):
        names = ["x", "y", "a", "b", "c", "box.value", "table['key']"]
        body = [line for _ in range(2) for line in self.block(names, 3, False)]
        header = ["def halved(n):", "    if n < 0:", "        return 0", "    return n // 2"]
        start = ["def program(x, y, box, table, log):", "    a, b, c = x, y, 1"]
        return "\n".join([*header, *start, *body, "    return a + 3 * b + 7 * c", ""])


@contextmanager
def guarded(log, fails):
    log.append("enter")
    yield
    if fails:
        raise KeyError("exit")


def written(tmp_path, seed, is_plain):
    (path := tmp_path / "program.py").write_text(source := Writer(seed, is_plain).source())
    print(source)
    program = runpy.run_path(str(path), {"guarded": guarded})["program"]

    def run(x, y, log=None):
        box, table = SimpleNamespace(value=x), {"key": 2}
        return program(x, y, box, table, log), box.value, table["key"]

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_control_flow_on_tensors(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always" if seed % 16 == 1 else "never")
    run = written(tmp_path, seed, is_plain=False)
    traced = tr.function(run).get_concrete_function(*[tr.TensorSpec([], tr.int32)] * 2)
    for x, y in INPUTS:
        assert tuple(map(int, traced(tr.constant(x), tr.constant(y)))) == run(x, y)


@pytest.mark.parametrize("seed", SEEDS)
def test_control_flow_on_python_values(seed, tmp_path):
    run = written(tmp_path, seed, is_plain=True)

    def outcome(function, x, y):
        log = []
        try:
            return function(x, y, log), log
        except (KeyError, NameError) as error:
            return type(error), error.args, log

    for x, y in INPUTS:
        with tr.Graph().as_default():
            found = outcome(tr.autograph.to_graph(run), x, y)
        assert found == outcome(run, x, y)
