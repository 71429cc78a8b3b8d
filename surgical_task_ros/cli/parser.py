"""The argument parser, which is generated from each command's dataclass of options."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, fields
from typing import Any, NoReturn, get_args, get_origin

from surgical_task_ros.api.command import format_help, get_command_options
from surgical_task_ros.api.options import CommaSeparated
from surgical_task_ros.cli.commands import COMMANDS, Command
from surgical_task_ros.core.options import Option


class _OneLineErrorParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def build_parser() -> ArgumentParser:
    """Return the parser. Its namespace has `command` and only the arguments that were passed."""
    parser = _OneLineErrorParser(
        prog="surgical-task",
        description="Recognize and segment surgical tasks. Research software, not a medical device.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=command.summary, description=command.summary, argument_default=SUPPRESS
        )
        _add_arguments(subparser, command)
    return parser


def _add_arguments(parser: ArgumentParser, command: Command) -> None:
    positional_names = {field.name for field in fields(command.options_class) if not field.kw_only}
    exclusive_group = parser.add_mutually_exclusive_group() if command.exclusive_names else parser
    for option in get_command_options(command.options_class):
        if option.name in ("progress", *command.hidden_names):
            continue
        is_positional = option.name in positional_names and not option.flag
        flag = option.flag or "--" + option.name.replace("_", "-")
        keywords = _get_argparse_keywords(option, is_positional=is_positional)
        container = exclusive_group if option.name in command.exclusive_names else parser
        container.add_argument(
            option.name if is_positional else flag,
            **(keywords | command.overrides.get(option.name, {})),
        )
    if command.has_json:
        parser.add_argument("--json", action="store_true", help="Print the result as JSON.")


def _get_argparse_keywords(option: Option, *, is_positional: bool) -> dict[str, Any]:
    """Return the keyword arguments of `add_argument` that follow from the option's declaration."""
    keywords: dict[str, Any] = {"help": format_help(option).replace("%", "%%")}
    member_types, is_required = get_args(option.type) or (option.type,), option.default is MISSING
    if not is_positional:
        keywords |= {"dest": option.name, "required": is_required}
    if bool in member_types:
        is_switch = option.default is False
        return keywords | {"action": "store_true" if is_switch else BooleanOptionalAction}
    is_list = any(get_origin(member) in (Iterable, Sequence) for member in member_types)
    if is_list and is_positional:
        keywords["nargs"] = "+" if is_required else "*"
    elif is_list and option.type not in (CommaSeparated, CommaSeparated | None):
        keywords |= {"action": "append", "help": f"{keywords['help']} May be repeated."}
    return keywords | {
        "type": next((number for number in (int, float) if number in member_types), None),
        "choices": list(option.choices) or None,
        "metavar": option.metavar or None,
    }
