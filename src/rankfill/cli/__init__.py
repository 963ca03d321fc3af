"""The command line. Commands import the numerical code only when they run, so that help comes at once."""

import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, Parameter

from rankfill import __version__
from rankfill.cli.apply import apply
from rankfill.cli.compare import compare
from rankfill.cli.complete import complete
from rankfill.cli.fit import fit
from rankfill.cli.inspect import inspect
from rankfill.cli.rank import rank

app = App(
    name="rankfill",
    help="Fill the gaps in matrices and tensors, with no tuning.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
app.command(complete)
app.command(apply)
app.command(inspect)
app.command(compare)
app.command(fit)
app.command(rank)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            app(arguments)
    except OSError as error:
        print(f"Error: {f'{error.filename}: {error.strerror}' if error.filename else error}", file=sys.stderr)
    except (ValueError, TypeError, MemoryError, ImportError) as error:
        print(f"Error: {error}", file=sys.stderr)
    else:
        return 0
    return 1
