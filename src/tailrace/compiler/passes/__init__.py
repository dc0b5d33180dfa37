"""Transformations of kernels that serve every back end, and the step from kernels to a schedule."""
