"""Environment variables that must be set before NumPy or JAX is imported, in every process."""

import os
from pathlib import Path

# Tests run in parallel, and spinning idle threads would occupy the other worker's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tests train for a few steps only, so JAX compilation dominates their time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent / ".pytest_cache/jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
# Without bytecode files, every subprocess would compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
