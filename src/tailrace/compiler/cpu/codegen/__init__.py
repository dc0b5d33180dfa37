"""From kernels to LLVM IR: expressions, vectorised loop nests, and one function for each kernel."""
