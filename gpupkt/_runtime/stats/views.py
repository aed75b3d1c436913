"""Shows a running pipeline: a table that redraws on a terminal or in Jupyter, and elsewhere plain lines."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TextIO

from gpupkt._runtime.stats.snapshot import Stats
from gpupkt._util.formatting import html_table, printable, text_table
from gpupkt._util.report import StageReport, Traffic, keyed
from gpupkt._util.report_text import HEADS, cost_cells, own_cost_cells, rate_cells, shortened
from gpupkt._util.report_times import fill, shares, timed, workers_since

STAGE_HEADS = (HEADS[0], *HEADS[2:], "drops/s")


class Activity(NamedTuple):
    stages: list[tuple[str, ...]]  # each table's first row has its heads
    workers: list[tuple[str, ...]]
    summary: str  # one line that stands by itself


def activity(now: Stats, then: Stats | None) -> Activity:
    now, then = shortened(now), shortened(then) if then else None
    seconds = max(now.seconds - (then.seconds if then else 0), 1e-9)
    bottleneck, times = now.bottleneck(then), timed(now.stages, then.stages if then else ())

    def row(name: str, new: Traffic, old: Traffic | None, cost: StageReport | None = None) -> tuple[str, ...]:
        packets, size = new.packets - (old.packets if old else 0), new.bytes - (old.bytes if old else 0)
        drops = Counter(getattr(new, "drops", {})) - Counter(getattr(old, "drops", {}))
        dropped = ", ".join(f"{reason} {count / seconds:,.0f}" for reason, count in drops.most_common())
        return name, *rate_cells(packets, size, seconds), *cost_cells(cost, seconds), dropped

    rows: list[tuple[str, ...]] = [STAGE_HEADS]
    rows += [
        row(f"in {port.name}", port, then.inputs[n] if then else None) for n, port in enumerate(now.inputs)
    ]
    earlier = keyed(then.stages if then else [])  # an output's row appears with its first drop
    for n, (key, stage) in enumerate(keyed(now.stages).items()):
        if stage.group is None:
            rows.append(row(stage.indented, stage, earlier.get(key), times.get(n)))
            continue
        if n in times:
            rows.append((*row("fused:", stage, earlier.get(key), times[n])[:-1], ""))
        cells = row(stage.indented, stage, earlier.get(key))
        rows.append((*cells[:3], *own_cost_cells(stage, seconds, earlier.get(key)), cells[-1]))
    rows += [
        row(f"out {port.name}", port, then.outputs[n] if then else None) for n, port in enumerate(now.outputs)
    ]
    workers = [("worker", "batch fill", *now.workers[0].seconds)]
    workers += [
        (each.input, f"{fill(each):.0%}", *(f"{share:.0%}" for share in shares(each.seconds).values()))
        for each in workers_since(now, then)
    ]

    def rate(count: int, before: int) -> str:
        return f"{(count - before) / seconds:,.0f}/s"

    summary = (
        f"{now.seconds:.1f} s: received {rate(now.rx.packets, then.rx.packets if then else 0)}, "
        f"sent {rate(now.tx.packets, then.tx.packets if then else 0)}, "
        f"dropped {rate(now.dropped, then.dropped if then else 0)}, "
        f"missed {rate(now.missed, then.missed if then else 0)}; "
        + (f"bottleneck: {printable(bottleneck)}" if bottleneck else "waiting for packets")
    )
    return Activity(rows, workers, summary)


Show = Callable[[Activity], None]


@contextlib.contextmanager
def watching(
    snapshot: Callable[[], Stats | None], interval: float, file: TextIO | None = None
) -> Iterator[None]:
    """It draws in a thread of its own, so that Ctrl-C always finds the main thread waiting for the run."""
    view = _notebook() if file is None and _in_notebook() else _text(file or sys.stderr)
    finished = threading.Event()

    def draw() -> None:
        before = None
        with contextlib.suppress(OSError):  # nobody is reading any more
            while not finished.wait(interval):
                if (now := snapshot()) and now.running:
                    show(activity(now, before))
                    before = now

    with view as show:
        thread = threading.Thread(target=draw, name="gpupkt-watch", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join(1)  # its file may be stalled


@contextlib.contextmanager
def _text(file: TextIO) -> Iterator[Show]:
    if not file.isatty():
        yield lambda found: print(found.summary, file=file, flush=True)
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    def show(found: Activity) -> None:
        stages, workers = text_table(found.stages, "<>>>>>"), text_table(found.workers, "<>>>>>>>")
        tables = Text(f"{stages}\n\n{workers}\n")  # a string would be read as markup
        live.update(Group(tables, Text(found.summary, "bold")), refresh=True)

    settings: dict[str, Any] = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
    with Live(console=Console(file=file), transient=True, **settings) as live:
        yield show


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


@contextlib.contextmanager
def _notebook() -> Iterator[Show]:
    from IPython.display import display

    def show(found: Activity) -> None:
        tables = html_table(found.stages[0], found.stages[1:], found.summary)
        tables += html_table(found.workers[0], found.workers[1:])
        place.update({"text/html": tables, "text/plain": found.summary}, raw=True)

    place = display({"text/plain": ""}, raw=True, display_id=True)
    yield show
