"""How a packet's fate is written in a batch.

A verdict of 0 or more is the number of an output. A negative one is `~(stage * MAX_NAMES + reason)`, where
`reason` indexes the pipeline's names: the fixed ones below, then every string that its stages use.
"""

MAX_NAMES = 1024
MAX_STAGES = 256
DEFERRED = MAX_NAMES * MAX_STAGES  # added to the reason of a packet that is for the slow path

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
) = range(len(FIXED_NAMES))

NO_REASON = -1


def reason_for(error: type[BaseException]) -> int:
    """The drop reason of a packet whose stage raised this."""
    if issubclass(error, IndexError):
        return OUT_OF_BOUNDS
    return DIVISION_BY_ZERO if issubclass(error, ZeroDivisionError) else EXCEPTION
