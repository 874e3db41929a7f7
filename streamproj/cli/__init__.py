"""The command line. Commands import what they need when they run, so that --help is quick."""

from streamproj.cli.commands import main
from streamproj.cli.intake import import_, ingest

main.add_command(import_)
main.add_command(ingest)

__all__ = ["main"]
