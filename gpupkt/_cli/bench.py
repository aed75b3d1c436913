"""`gpupkt bench`, which measures a matrix of cells unless it is given a subcommand."""

import dataclasses
import enum
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpupkt._cli.commands import app
from gpupkt._cli.sweeps import pool, tlb
from gpupkt._util.errors import InputError

bench = typer.Typer()
bench.command()(tlb)
bench.command()(pool)
app.add_typer(bench, name="bench")

_SHIPPED = Path(__file__).parents[1] / "_bench"


class PlotKind(enum.StrEnum):
    svg = "svg"
    png = "png"


Plots = Annotated[PlotKind, Option("--plots", help="The plots' format.")]
Run = Annotated[Path, Argument(readable=False, help="A run's folder, or its results.json.")]


@bench.callback(invoke_without_command=True)
def run_matrix(
    context: typer.Context,
    matrix: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="A YAML matrix in place of the default.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="A small matrix that takes under a minute.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", readable=False, help="The folder for results: bench-DATE-TIME.")
    ] = None,
    device: Annotated[
        str | None, Option("--device", metavar="DEVICE", help="auto, cpu, cuda, cuda:N or python.")
    ] = None,
    routes: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Prefixes for the workload route.")
    ] = None,
    rules: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Rules for the workload acl.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Replace a value, as in repeats=9. May be repeated."),
    ] = None,
    plots: Plots = PlotKind.svg,
    check: Annotated[bool, Option("--check", help="List the cells, and why any cannot run.")] = False,
    example: Annotated[bool, Option("--example", help="Print the default matrix, or --quick's.")] = False,
    cabling: Annotated[bool, Option("--cabling", help="Say how to set up two cabled ports.")] = False,
) -> None:
    """Measure backends, workloads, memory, payloads, batch sizes and cores."""
    began = time.monotonic()
    if context.invoked_subcommand:
        if any(getattr(context.get_parameter_source(key), "name", "") != "DEFAULT" for key in context.params):
            raise InputError(
                f"options before `{context.invoked_subcommand}` are the matrix's: put its own after it"
            )
        return
    if quick and matrix:
        raise InputError("--quick is a matrix of its own, so give either it or --matrix")
    shipped = _SHIPPED / ("quick.yaml" if quick else "default.yaml")
    if example or cabling:
        print((shipped if example else _SHIPPED / "cabling.txt").read_text(), end="")
        return

    from gpupkt._bench import command
    from gpupkt._bench.matrix_file import read_matrix
    from gpupkt._config.overrides import from_command

    settings, cells = read_matrix(matrix or shipped, from_command(overrides or []))
    settings = dataclasses.replace(
        settings,
        device=device or settings.device,
        routes=routes or settings.routes,
        rules=rules or settings.rules,
    )
    if check:
        command.list_cells(settings, cells)
    else:
        command.run_matrix(settings, cells, out or Path(time.strftime("bench-%Y%m%d-%H%M%S")), plots, began)


@bench.command()
def report(run: Run, plots: Plots = PlotKind.svg) -> None:
    """Write a run's CSV, plots and HTML again from its JSON, as after it was killed."""
    from gpupkt._bench.reports.folder import CSV_NAME, HTML_NAME, Folder
    from gpupkt._bench.reports.text import results_csv
    from gpupkt._bench.results import RunResults

    results, folder = RunResults.load(run), Folder(run if run.is_dir() else run.parent)
    folder.write(CSV_NAME, results_csv(results))
    folder.report(results, plots)
    print(f"The report is {folder.path / HTML_NAME}.")


@bench.command()
def compare(
    before: Run,
    after: Run,
    out: Annotated[
        Path | None, Option(metavar="DIR", readable=False, help="Also write comparison.html and .csv there.")
    ] = None,
) -> None:
    """Set two runs' cells side by side."""
    from gpupkt._bench.reports.compare import Comparison
    from gpupkt._bench.reports.folder import Folder
    from gpupkt._bench.results import RunResults

    comparison = Comparison(RunResults.load(before), RunResults.load(after))
    if out:
        folder = Folder(out)
        folder.write("comparison.csv", comparison.csv())
        folder.write("comparison.html", comparison.html())
    print(comparison)
