"""From a model in NumPy style to a kernel: trace it, lower the trace to machine operations, and emit those."""
