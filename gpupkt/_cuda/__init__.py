"""The CUDA driver, loaded at run time, and the memory that gpupkt keeps on or shows to a GPU."""
