"""Arrays of 64-bit words, as the step runner's code reads and writes them."""

from tailrace.compiler.llvm.builder import BIT, I64, PTR, Int, Value


class Words:
    """An `order` is one of LLVM's memory orderings."""

    def __init__(self, address: Value) -> None:
        self.code, self.address = address.code, address

    def at(self, word: Int) -> Value:
        return self.code.offset(self.address, I64, int(word) if isinstance(word, int) else word)

    def __getitem__(self, word: Int) -> Value:
        return self.code.load(I64, self.at(word))

    def __setitem__(self, word: Int, value: Int) -> None:
        self.code.store(self.code.integer(value), self.at(word))

    def pointer(self, word: Int) -> Value:
        return self.code.load(PTR, self.at(word))

    def part(self, word: Int) -> "Words":
        return Words(self.at(word))

    def follow(self, word: Int) -> "Words":
        return Words(self.pointer(word))

    def peek(self, word: int, order: str) -> Value:
        return self.code.emit(I64, f"load atomic i64, {self.at(word)} {order}, align 8")

    def publish(self, word: int, value: Int, order: str) -> None:
        self.code.do(f"store atomic {self.code.integer(value)}, {self.at(word)} {order}, align 8")

    def update(self, word: int, operation: str, operand: Int, order: str) -> Value:
        """Gives what the word held before."""
        value = self.code.integer(operand)
        return self.code.emit(I64, f"atomicrmw {operation} {self.at(word)}, {value} {order}")

    def swap(self, word: int, expected: Value, value: Value) -> Value:
        """Whether the word was as expected and has been replaced. If so, it both acquires and releases."""
        pair = self.code.emit(I64, f"cmpxchg {self.at(word)}, {expected}, {value} acq_rel monotonic")
        return self.code.emit(BIT, f"extractvalue {{i64, i1}} {pair.ref}, 1")
