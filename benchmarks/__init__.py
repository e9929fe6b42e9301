"""The benchmarks: `python -m benchmarks`. Every ratio compares two figures from the same run."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy loads: every figure is for one core
