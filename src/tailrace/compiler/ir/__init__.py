"""What the compiler works on: indices, scalar expressions, kernels over buffers, and finished programs."""
