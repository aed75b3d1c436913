"""The operations that only a CUDA kernel has. `intrinsics.py` compiles each by its name."""

Chunk = tuple[int, int, int, int]  # a chunk, as 32-bit numbers


def thread_index() -> int:
    raise NotImplementedError


def block_index() -> int:
    raise NotImplementedError


def clock_ns() -> int:
    """The GPU's own clock, which all its multiprocessors share."""
    raise NotImplementedError


def cycles() -> int:
    """This multiprocessor's own count."""
    raise NotImplementedError


def tile_address(offset: int) -> int:
    """The place for `load_head` of an offset in shared memory."""
    raise NotImplementedError


def active_lanes() -> int:
    """A bit for each of the warp's threads that is here now."""
    raise NotImplementedError


def lanes_with(value: int) -> int:
    """Those of the active lanes that have the same value as this one."""
    raise NotImplementedError


def bit_count(lanes: int) -> int:
    raise NotImplementedError


def ballot(lanes: int, vote: bool) -> int:
    """Those of some lanes whose vote is true. They all call this."""
    raise NotImplementedError


def sleep(nanoseconds: int) -> None:
    """Lets other threads run, the warp's own included."""
    raise NotImplementedError


def load_relaxed(address: int) -> int:
    """Reads a word afresh."""
    raise NotImplementedError


def swap(address: int, value: int) -> int:
    """Writes a word, and returns what it was."""
    raise NotImplementedError


def set_if_zero(address: int, value: int) -> int:
    """As `swap`, but it leaves a word that is not 0."""
    raise NotImplementedError


def nth_lane(lanes: int, rank: int) -> int:
    raise NotImplementedError


def sync_warp() -> None:
    raise NotImplementedError


def sync_lanes(lanes: int) -> None:
    raise NotImplementedError


def shuffle(value: int, lane: int) -> int:
    """The value that another thread of the warp passed. The whole warp calls this."""
    raise NotImplementedError


def shuffle_among(lanes: int, value: int, lane: int) -> int:
    """As `shuffle`, where only some threads call it."""
    raise NotImplementedError


def acquire(address: int) -> int:
    """Reads a word afresh, and with it all that was written before it was published."""
    raise NotImplementedError


def read_host(address: int) -> int:
    """Reads a word that the host may have written while kernels ran."""
    raise NotImplementedError


def publish(address: int, value: int) -> None:
    """Writes a word for others to acquire."""
    raise NotImplementedError


def exchange(address: int, value: int) -> None:
    """Writes 32 bits, and waits until the memory has answered."""
    raise NotImplementedError


def set_low_bit(address: int) -> int:
    """Acquires a word in the same step, and returns what it was."""
    raise NotImplementedError


def load_chunk(address: int, wanted: bool) -> Chunk:
    """Sixteen aligned bytes, or zeros if they are not wanted, with no branch."""
    raise NotImplementedError


def store_chunk(address: int, words: Chunk) -> None:
    raise NotImplementedError


def store_tile(offset: int, words: Chunk) -> None:
    """Writes a chunk to shared memory."""
    raise NotImplementedError


def float_bits(value: int) -> int:
    """The bits of the float32 nearest to an integer."""
    raise NotImplementedError


def multiply_bits(single: int, other: int) -> int:
    """The bits of the product of two float32s, from theirs."""
    raise NotImplementedError


def half_bits(single: int) -> int:
    """The bits of the float16 nearest to the float32 with these bits."""
    raise NotImplementedError
