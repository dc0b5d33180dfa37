"""From a function's code to code whose control flow calls `staging`. Nothing here knows of tensors."""

RUNTIME = "ag__"  # The name by which converted code reaches `staging`, and the prefix of its own names.
RESULT = f"{RUNTIME}result"  # The variable that holds what a `return` inside a branch or loop has given.
