"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def flag(*names: str, value: str, text: str) -> Any:
    return Option(*names, metavar=value, help=text, show_default=False)


Force = Annotated[bool, Option("--force", help="Replace files that adpkit did not write. Never an input.")]
Json = Annotated[bool, Option("--json", help="Print the result, or the error, as one JSON object.")]
Saved = Annotated[Path, Argument(metavar="CONTROLLER", help="A file from adpkit learn or adpkit.save.")]
