"""Registers commands with Typer, which has no reusable groups of options."""

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import typer

_EXIT_BROKEN_PIPE = 141


def create_app(help: str) -> typer.Typer:
    """Return an empty group of commands, described by `help`."""
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they can print variables, which include credentials
        rich_markup_mode=None,
    )


def register_command(
    app: typer.Typer, name: str, command: Callable[..., None] | typer.Typer
) -> None:
    """Add `command` to `app` as `name`. Each field of a dataclass parameter becomes an option."""
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
        return
    groups: dict[str, Any] = {}
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
        else:
            parameters.append(parameter)
    for group in groups.values():
        parameters += inspect.signature(group).parameters.values()

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        for key, group in groups.items():
            values[key] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        try:
            command(**values)
            sys.stdout.flush()
        except BrokenPipeError:  # as after `| head`: exit without a message, as other tools do
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(_EXIT_BROKEN_PIPE) from None

    keyword_parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    vars(run_command)["__signature__"] = inspect.Signature(keyword_parameters)
    run_command.__annotations__ = {p.name: p.annotation for p in parameters}
    app.command(name)(run_command)
