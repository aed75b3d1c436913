"""The options that every command that moves packets takes."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option


@dataclasses.dataclass(frozen=True)
class RunOptions:
    device: Annotated[
        str,
        Option("--device", metavar="DEVICE", help="Where stages run: auto, cpu, cuda, cuda:N or python."),
    ] = "auto"
    count: Annotated[int | None, Option(min=0, metavar="N", help="Stop after receiving N packets.")] = None
    duration: Annotated[float | None, Option(min=0, metavar="SECONDS", help="Stop after this long.")] = None
    profile: Annotated[bool, Option("--profile", help="Run stages apart, to time each.")] = False
    batch_size: Annotated[int | None, Option(min=1, metavar="N", help="The most packets in a batch.")] = None
    json: Annotated[
        Path | None,
        Option(metavar="FILE", readable=False, help="Also write the report as JSON; - is standard output."),
    ] = None

    @property
    def settings(self) -> dict[str, Any]:
        """The keyword arguments for a Pipeline."""
        return {"device": self.device, "profile": self.profile, "batch_size": self.batch_size}


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer each field of RunOptions in place of the command's `options` parameter."""
    shared = inspect.signature(RunOptions).parameters
    own = dict(inspect.signature(command, eval_str=True).parameters)
    del own["options"]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own.values(), *shared.values())]

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        options = RunOptions(**{name: given.pop(name) for name in shared})
        command(**given, options=options)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper
