"""The check of kernels. It compares each Triton kernel with an unoptimised assembly of its PTX."""
