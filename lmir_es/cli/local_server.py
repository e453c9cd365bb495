"""The `local` commands: start, status and stop."""

import dataclasses
from typing import Annotated

import typer

from lmir_es import local
from lmir_es.cli import options
from lmir_es.cli.output import print_json, print_lines
from lmir_es.cli.registration import create_app, register_command

Version = Annotated[
    str, typer.Option(help="The OpenSearch version: 3.5.0 or 2.19.1. Each has its own data.")
]


def start_server(version: Version = local.DEFAULT_VERSION) -> None:
    """Start the local OpenSearch, installing it first if necessary, and print its URL.

    Example: lmir-es local start
    """
    print_lines(local.start(version))


def print_status(version: Version = local.DEFAULT_VERSION, json: options.JsonFlag = False) -> None:
    """Show whether the local OpenSearch is running, and its data directory.

    Example: lmir-es local status
    """
    status = local.status(version)
    if json:
        print_json(dataclasses.asdict(status) | {"data_dir": str(status.data_dir)})
    else:
        state = f"is running at {status.url} (pid {status.pid})" if status.running else "is stopped"
        print_lines(f"OpenSearch {status.version} {state}. Its data is in {status.data_dir}")
        if status.running:
            print_lines(f"{'Only your' if status.isolated else 'Every'} account can reach it.")


def stop_server(version: Version = local.DEFAULT_VERSION) -> None:
    """Stop the local OpenSearch. Its data is kept.

    Example: lmir-es local stop
    """
    print_lines("Stopped." if local.stop(version) else "It was not running.")


local_command = create_app("Run OpenSearch on this machine.\n\nExample: lmir-es local start")
register_command(local_command, "start", start_server)
register_command(local_command, "status", print_status)
register_command(local_command, "stop", stop_server)
