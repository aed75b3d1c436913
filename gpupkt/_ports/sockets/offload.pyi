# Only Cython code can call this module: see offload.pxd.
