"""How a packet's fate is written in a batch.

A verdict of 0 or more is the number of an output. A negative one is `~(stage * MAX_NAMES + reason)`, where
`reason` indexes the pipeline's names: the fixed ones below, then every string that its stages use. A packet
that a stage sent at once has the reason SENT, and its output above that.

Between groups of stages, a verdict has above its output the number of stages that the packet is to skip.
"""

MAX_NAMES = 1024
MAX_STAGES = 256
DEFERRED = MAX_NAMES * MAX_STAGES  # added to the reason of a packet that is for the slow path
OUTPUT_SHIFT = DEFERRED.bit_length()
MAX_EXITS = 1 << 31 - OUTPUT_SHIFT
SKIPS_SHIFT = 31 - (MAX_STAGES - 1).bit_length()
OUTPUT_MASK = (1 << SKIPS_SHIFT) - 1

FIXED_NAMES = (
    "out_of_bounds",
    "division_by_zero",
    "exception",
    "no_such_output",
    "no_buffer",
    "aborted",
    "unregistered_memory",
    "<consumed>",
    "<shared>",
    "<skip>",
    "no_room",
    "<sent>",
    "<grown>",
    "copied",
    "<diverted>",
    "<spilled>",
)
(
    OUT_OF_BOUNDS,
    DIVISION_BY_ZERO,
    EXCEPTION,
    NO_SUCH_OUTPUT,
    NO_BUFFER,
    ABORTED,
    UNREGISTERED,  # no stage has run: the engine registers new memory and launches again
    CONSUMED,
    SHARED,  # no stage has run: the engine makes a private copy and launches again
    SKIP,  # hides a finished packet from such a second launch
    NO_ROOM,
    SENT,
    GROWN,  # a counter: the bytes by which a stage made packets longer
    COPIED,
    DIVERTED,  # the slow path has it
    SPILLED,  # the first stage's counter is the words that all have put in the ring of spill.pyx
) = range(len(FIXED_NAMES))

NO_REASON = -1

# A fault is its reason, with the site that it came from above that; see _compiler/analysis/sites.py.
REASON_BITS, SITE_BITS = 4, 26

# A stage's words are its counters, each reason's latest site, and a GPU's samples of its cycles. The first
# stage of a kernel has those of the whole kernel too. Last come a core's samples.
STAGE_CYCLES = MAX_NAMES + (1 << REASON_BITS)
KERNEL_CYCLES = STAGE_CYCLES + 1
CORE_NS = KERNEL_CYCLES + 1
COUNTER_WORDS = CORE_NS + 1


class NoRoom(Exception):
    """The packet cannot change its length so far, or be copied again."""


class NoSuchOutput(Exception):
    pass


FAULTS = {
    IndexError: OUT_OF_BOUNDS,
    ZeroDivisionError: DIVISION_BY_ZERO,
    NoRoom: NO_ROOM,
    NoSuchOutput: NO_SUCH_OUTPUT,
}


def reason_for(error: type[BaseException]) -> int:
    """The drop reason of a packet whose stage raised this."""
    return next((reason for kind, reason in FAULTS.items() if issubclass(error, kind)), EXCEPTION)
