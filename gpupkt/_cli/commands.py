"""The commands: their arguments, their help and the app behind each."""

import dataclasses
import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpupkt._cli.options import RunOptions, with_run_options
from gpupkt._cli.running import run
from gpupkt._pipeline import Pipeline

_DEMO_PACKETS = 1_000_000

app = typer.Typer(
    help="Packet pipelines written in Python that run on the CPU or an NVIDIA GPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

In = Annotated[str, Argument(metavar="IN", help="A capture file, - for standard input, or another port.")]
Out = Annotated[str, Argument(metavar="OUT", help="A capture file, - for standard output, or another port.")]


def _builder(name: str) -> Callable[..., Pipeline]:
    """The `build` function of an app. Apps stand on the framework, which therefore knows only their names."""
    build: Callable[..., Pipeline] = importlib.import_module(f"gpupkt.apps.{name}").build
    return build


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gpupkt {version('gpupkt')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
@with_run_options
def demo(options: RunOptions) -> None:
    """Route made-up traffic and print the report. Nothing is sent on any network."""
    if options.count is None and options.duration is None:
        count = _DEMO_PACKETS // 100 if options.device == "python" else _DEMO_PACKETS
        options = dataclasses.replace(options, count=count)
    run(_builder("demo"), options)


@app.command()
@with_run_options
def forward(source: In, output: Out, options: RunOptions) -> None:
    """Pass packets from IN to OUT unchanged."""
    run(partial(Pipeline, source, [], output), options, [source], [output])


@app.command()
@with_run_options
def route(
    source: In,
    outputs: Annotated[
        list[str], Argument(metavar="OUT...", help="Files or other ports; output N is dev N.")
    ],
    routes: Annotated[Path, Option(metavar="FILE", help="One route a line, in the words of ip route.")],
    options: RunOptions,
) -> None:
    """Route IPv4 packets: check headers, match the longest prefix and decrement the TTL."""
    run(partial(_builder("router"), routes, source, outputs), options, [source], outputs, [routes])
