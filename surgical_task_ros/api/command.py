"""Derivation of an API function's signature and docstring from its dataclass of options."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from surgical_task_ros.core.errors import InputError, translate_missing_extras
from surgical_task_ros.core.options import Option, get_options

Parameters = ParamSpec("Parameters")
Options = TypeVar("Options")
Returned = TypeVar("Returned")


def get_command_options(options_class: type) -> list[Option]:
    """Return a command's options in the order of its help: its own, then the inherited ones."""
    names = [name for base in options_class.__mro__ for name in inspect.get_annotations(base)]
    return sorted(get_options(options_class), key=lambda option: names.index(option.name))


def format_help(option: Option) -> str:
    """Return the option's help text, followed by its default unless that is empty or zero."""
    if option.default is MISSING or not option.default:
        return option.help
    return f"{option.help} Default: {option.default}."


def declare_command(
    options_class: Callable[Parameters, Options],
) -> Callable[[Callable[[Options], Returned]], Callable[Parameters, Returned]]:
    """Return a decorator that makes `function(options)` take the arguments of `options_class`.

    A keyword argument of `None` counts as omitted. An unknown one raises `InputError`, and so does
    an import from an extra that is not installed.
    """
    options = {option.name: option for option in get_command_options(cast(type, options_class))}
    signature = inspect.signature(options_class)

    def wrap_function(function: Callable[[Options], Returned]) -> Callable[Parameters, Returned]:
        @wraps(function)
        def run_command(*args: Any, **kwargs: Any) -> Returned:
            kwargs = {name: value for name, value in kwargs.items() if value is not None}
            if unknown_names := ", ".join(sorted(kwargs.keys() - options.keys())):
                raise InputError(f"option {unknown_names}: does not apply to {function.__name__}")
            with translate_missing_extras():
                return function(options_class(*args, **kwargs))

        return_type = inspect.signature(function).return_annotation
        cast(Any, run_command).__signature__ = signature.replace(return_annotation=return_type)
        run_command.__annotations__ = {name: option.type for name, option in options.items()}
        run_command.__annotations__["return"] = return_type
        lines = [f"    {name}: {format_help(option)}" for name, option in options.items()]
        run_command.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *lines])
        return run_command

    return wrap_function
