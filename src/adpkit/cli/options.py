"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def flag(*names: str, value: str, text: str) -> Any:
    return Option(*names, metavar=value, help=text, show_default=False)


Config = Annotated[
    Path | None, flag("--config", "-c", value="FILE", text="A TOML file of settings. Flags override it.")
]
Time = Annotated[str | None, flag(value="NAME", text="The time column. By default one named t, time or timestamp.")]
Dt = Annotated[float | None, flag(value="STEP", text="In place of --time: the period of the rows.")]
States = Annotated[list[str] | None, flag(value="NAMES", text="The columns of the whole state, as a,b.")]
Positions = Annotated[list[str] | None, flag(value="NAMES", text="In place of --states, if speeds are not measured.")]
Inputs = Annotated[list[str] | None, flag(value="NAMES", text="The columns of the inputs, as they were applied.")]
Angles = Annotated[list[str] | None, flag(value="NAMES", text="Columns to unwrap; name=4096 gives the full turn.")]
Hold = Annotated[str | None, flag(value="zoh|linear", text="Inputs are held between rows (default), or smooth.")]
TimeUnit = Annotated[str | None, flag(value="UNIT", text="Convert time to seconds from ns, us, ms, min, h or day.")]
Sheet = Annotated[str | None, flag(value="NAME", text="The sheet of a workbook.")]
Decimal = Annotated[str | None, flag(value=".|,", text="The decimal mark, if the numbers leave it open.")]
Encoding = Annotated[str | None, flag(value="NAME", text="The text's encoding, if not UTF-8.")]
Force = Annotated[bool, Option("--force", help="Replace files that adpkit did not write. Never an input.")]
Json = Annotated[bool, Option("--json", help="Print the result, or the error, as one JSON object.")]
Saved = Annotated[Path, Argument(metavar="CONTROLLER", help="A file from adpkit learn or adpkit.save.")]
