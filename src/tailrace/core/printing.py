"""Whether objects print as tailrace's or as TensorFlow's, whose text some programs parse."""

import sys

prefix = "tr"  # The stand-in makes it "tf".


def is_for_tensorflow_program() -> bool:
    """Whether the calling `__str__` should give TensorFlow's text. Our own messages keep the plain one."""
    if prefix == "tr":
        return False
    asker = sys._getframe(1).f_back
    return asker is None or not str(asker.f_globals.get("__name__")).startswith("tailrace.")
