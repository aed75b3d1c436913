"""The `gpupkt bench` group of commands."""

import typer

from gpupkt._cli.commands import app
from gpupkt._cli.tlb import pool, tlb

bench = typer.Typer(help="Measure this machine.", no_args_is_help=True)
bench.command()(tlb)
bench.command()(pool)
app.add_typer(bench, name="bench")
