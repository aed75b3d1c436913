"""Importing this lets numba-cuda 0.30 compile beside NumPy 2.5, which removed a name that it refers to."""

import numpy as np

if not hasattr(np, "row_stack"):
    vars(np)["row_stack"] = np.vstack
