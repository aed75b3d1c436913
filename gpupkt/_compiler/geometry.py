"""The shape of a packet kernel's launch."""

WARP = 32
BLOCK = 64  # threads, one a packet: small blocks spread a batch over many multiprocessors
HEAD = 128  # bytes of each packet that are copied to shared memory
TILE = HEAD + 4  # an odd number of words apart, the copies do not collide in shared memory's banks
SHARED_BYTES = BLOCK * TILE
