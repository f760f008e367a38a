"""Plans a trace, runs rows through it, and times the kernels."""
