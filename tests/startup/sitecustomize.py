"""Reduce garbage collection in the tests' subprocesses, which nearly halves the duration of a short one.

Importing and compiling create millions of objects, which the collector would otherwise traverse repeatedly.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
