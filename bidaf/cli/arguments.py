"""Checking a command's arguments against its signature, before fire calls it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_args

from bidaf.errors import UserError, suggest_closest_name

HELP_FLAGS = "--help", "-h"
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number"}


def _convert_value(parameter: inspect.Parameter, text: str) -> Any:
    annotations = parameter.annotation, *get_args(parameter.annotation)
    value_type = next((t for t in _TYPE_DESCRIPTIONS if t in annotations), None)
    if value_type is None:
        return text
    try:
        return (
            {"true": True, "false": False}[text.lower()] if value_type is bool else value_type(text)
        )
    except (KeyError, ValueError):
        expected = _TYPE_DESCRIPTIONS[value_type]
        raise UserError(f"--{parameter.name} takes {expected}, not {text!r}.") from None


def _resolve_flag(argument: str, flags: Mapping[str, inspect.Parameter]) -> str:
    """Return the flag that `argument` names, in full or by its first letter."""
    flag = argument.lstrip("-").replace("_", "-")
    matches = [name for name in flags if len(flag) == 1 and name.startswith(flag)]
    matches = [name for name in matches if name != "force"] or matches  # -f is --format.
    flag = matches[0] if len(matches) == 1 else flag
    if flag in flags:
        return flag
    advice = suggest_closest_name(f"--{flag}", [f"--{name}" for name in flags])
    if "." in flag:
        advice = f"A setting is given without dashes: {flag.replace('-', '_')}=VALUE."
    raise UserError(f"There is no flag {argument}. {advice}")


def quote_arguments(function: Callable[..., None], arguments: list[str]) -> list[str] | None:
    """Return `arguments` with each value as a Python literal, so that fire does not convert it.

    Returns None if they ask for help. Raises UserError if they do not fit `function`.
    """
    signature = inspect.signature(function)
    parameters = (p for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL)
    flags = {parameter.name.replace("_", "-"): parameter for parameter in parameters}
    positional: list[str] = []
    keywords: dict[str, Any] = {}
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            positional += remaining
        elif argument in HELP_FLAGS:
            return None
        elif argument.startswith("-") and argument.lstrip("-")[:1].isalpha():
            name, equals, text = argument.partition("=")
            flag = _resolve_flag(name, flags)
            if not equals:
                value = "true" if flags[flag].annotation is bool else next(remaining, None)
                if value is None or value.removeprefix("--") in flags.keys() - {value}:
                    raise UserError(f"--{flag} needs a value.")
                text = value
            if flags[flag].name in keywords:
                raise UserError(f"--{flag} is given twice.")
            keywords[flags[flag].name] = _convert_value(flags[flag], text)
        else:
            positional.append(argument)
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        raise UserError(f"{function.__name__}: {error}. See --help.") from error
    return [*map(repr, positional), *(f"--{name}={value!r}" for name, value in keywords.items())]
