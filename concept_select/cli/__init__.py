"""The command line: it parses, calls the library and prints."""

import os
import sys

import typer

from concept_select import terminal
from concept_select.cli.commands import app
from concept_select.errors import InputError
from concept_select.work import is_main_process


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's huge pages halve the time to lay weights out
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        status = app(prog_name="concept-select", standalone_mode=False)
    except InputError as error:
        status = _fail(str(error))
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.filename else str(error)
        status = _fail(f"{cause}. Put that right and run the same command; finished work is kept.")
    except typer.TyperException as error:
        status = _fail(f"{error.format_message()} See `concept-select --help`.")
    if status == 130:
        terminal.note("Stopped. Run the same command to continue.")
    sys.exit(status)


def _fail(message: str) -> int:
    if is_main_process():
        terminal.note("Error: " + " ".join(message.splitlines()))
    return 2
