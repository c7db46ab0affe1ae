"""Just-in-time compilation: decorators, the kernel cache, vectorisable maths and buffer helpers."""
