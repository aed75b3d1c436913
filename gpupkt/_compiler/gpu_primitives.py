"""The operations that only a CUDA kernel has. `cuda.py` gives each an intrinsic of the same name."""

Words = tuple[int, int, int, int]  # a chunk, as 32-bit numbers


def thread_index() -> int:
    raise NotImplementedError


def block_index() -> int:
    raise NotImplementedError


def clock_ns() -> int:
    """The GPU's own clock, which all its multiprocessors share."""
    raise NotImplementedError


def sync_warp() -> None:
    raise NotImplementedError


def shuffle(value: int, lane: int) -> int:
    """The value that another thread of the warp passed. The whole warp calls this."""
    raise NotImplementedError


def load_chunk(address: int, wanted: bool) -> Words:
    """Sixteen aligned bytes, or zeros if they are not wanted, with no branch."""
    raise NotImplementedError


def store_chunk(address: int, words: Words) -> None:
    raise NotImplementedError


def store_tile(offset: int, words: Words) -> None:
    """Writes a chunk to shared memory."""
    raise NotImplementedError


def float_bits(value: int) -> int:
    """The bits of the float32 nearest to an integer."""
    raise NotImplementedError


def half_bits(single: int) -> int:
    """The bits of the float16 nearest to the float32 with these bits."""
    raise NotImplementedError
