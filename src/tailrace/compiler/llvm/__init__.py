"""Writing, assembling and loading LLVM IR, for any processor."""
