"""Shape rules and numpy kernels, one module a family."""
