"""The front end for routines: from the subset of Python that `core.routines` describes to LLVM IR."""
