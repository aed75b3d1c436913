"""Where a report's time went: to which stages, to which of the workers' phases, and the bottleneck."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpupkt._util.report import Report, StageReport, WorkerReport

IDLE_SHARE = 0.2  # a worker that is idle for more of its time is keeping up
LIGHT_FILL = 0.25  # and so is one that launches emptier batches on a GPU


def timed(stages: Sequence[StageReport], earlier: Sequence[StageReport] = ()) -> dict[int, StageReport]:
    """What has a time, by its first row: a stage, or fused stages as one with all their names.

    Packets, bytes and seconds count from the `earlier` rows of the same run.
    """
    found: dict[int, StageReport] = {}
    firsts: dict[int, int] = {}
    for index, row in enumerate(stages):
        if row.group is None:
            if row.seconds is not None:
                found[index] = row
        elif (first := firsts.setdefault(row.group, index)) == index:
            found[index] = replace(row, seconds=row.group_seconds)
        else:
            found[first] = replace(found[first], name=f"{found[first].name} + {row.name}")
    for index, old in timed(earlier).items() if earlier else ():
        new = found[index]
        seconds = (new.seconds or 0) - (old.seconds or 0)
        found[index] = replace(
            new, packets=new.packets - old.packets, bytes=new.bytes - old.bytes, seconds=seconds
        )
    return found


def sampled(row: StageReport, earlier: StageReport | None = None) -> StageReport:
    """A fused stage with its sampled share as its time, since any `earlier` row of the same run."""
    if row.sampled_seconds is None or earlier is None:
        return replace(row, seconds=row.sampled_seconds)
    seconds = max(row.sampled_seconds - (earlier.sampled_seconds or 0), 0)
    return replace(row, packets=row.packets - earlier.packets, seconds=seconds)


def workers_since(now: Report, then: Report | None) -> list[WorkerReport]:
    if then is None:
        return now.workers
    return [
        replace(
            new,
            batches=new.batches - old.batches,
            packets=new.packets - old.packets,
            seconds={phase: max(spent - old.seconds[phase], 0) for phase, spent in new.seconds.items()},
        )
        for new, old in zip(now.workers, then.workers, strict=True)
    ]


def phase_seconds(workers: Iterable[WorkerReport]) -> dict[str, float]:
    sums = Counter[str]()
    for worker in workers:
        sums.update(worker.seconds)
    return dict(sums)


def shares(seconds: dict[str, float]) -> dict[str, float]:
    whole = sum(seconds.values())
    return {phase: spent / whole if whole else 0 for phase, spent in seconds.items()}


def fill(worker: WorkerReport) -> float:
    return worker.packets / (worker.batches * worker.batch_size) if worker.batches else 0


def bottleneck(now: Report, then: Report | None) -> str | None:
    """The one thing that the busiest worker spent most time on, or waited longest for."""
    rows = timed(now.stages, then.stages if then else ())
    run_by_workers = {index for each in now.workers for index in each.stages}
    behind = [(row.seconds or 0, row.name) for index, row in rows.items() if index not in run_by_workers]
    worker = _busiest([_awaiting(each, sum(time for time, _ in behind)) for each in workers_since(now, then)])
    if worker is None or worker.seconds["idle"] >= IDLE_SHARE * (_busy(worker) + worker.seconds["idle"]):
        return None
    spent = worker.seconds
    causes = [(spent["receiving"], f"in {worker.input}")]
    causes.append((spent["held"], max(behind)[1] if behind else "records"))
    if now.outputs:
        causes.append((spent["sending"], "out " + ", ".join(port.name for port in now.outputs)))
    own = [
        (row.seconds or 0, _chief(row, now, then)) for index, row in rows.items() if index in worker.stages
    ]
    if whole := sum(time for time, _ in own):  # on a GPU, that is not how long the worker waited
        slowest, name = max(own)
        if spent["stages"] * slowest / whole > max(causes)[0]:
            return None if now.device.startswith("cuda") and 0 < fill(worker) < LIGHT_FILL else name
    return max(causes)[1]


def _chief(timed: StageReport, now: Report, then: Report | None) -> str:
    """Its name, or for fused stages that of one which has most of their time."""
    earlier = then.stages if then else [None] * len(now.stages)
    for row, old in zip(now.stages, earlier, strict=False):
        if row.group == timed.group and 2 * (sampled(row, old).seconds or 0) > (timed.seconds or 0):
            return row.name
    return timed.name


def _awaiting(worker: WorkerReport, behind: float) -> WorkerReport:
    """Batch stages and slow paths go on after a worker has stopped, and hold the run as they held it."""
    held = worker.seconds["held"] + min(worker.seconds["stopped"], behind)
    return replace(worker, seconds=worker.seconds | {"held": held})


def _busy(worker: WorkerReport) -> float:
    return sum(spent for phase, spent in worker.seconds.items() if phase not in ("idle", "stopped"))


def _busiest(workers: Sequence[WorkerReport]) -> WorkerReport | None:
    """Of those that are about as busy, one that is held may be waiting for one that is not."""
    least = max(map(_busy, workers), default=0) * (1 - IDLE_SHARE)
    busy = [worker for worker in workers if _busy(worker) >= least]
    return max(busy, key=lambda worker: _busy(worker) - worker.seconds["held"], default=None)
