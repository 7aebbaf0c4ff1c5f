"""Run one with ``python -m benchmarks NAME [--help]``. Each resumes where it stopped."""

import os

# Set before NumPy loads: every figure is for one thread.
for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(_variable, "1")
