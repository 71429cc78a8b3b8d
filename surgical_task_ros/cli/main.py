"""The entry point. No numerical library is imported until the arguments have been parsed."""

import io
import json
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from surgical_task_ros.cli.commands import COMMANDS
from surgical_task_ros.cli.parser import build_parser
from surgical_task_ros.compute.runtime import configure_allocator, limit_default_threads
from surgical_task_ros.core.errors import (
    InputError,
    describe_os_error,
    logger,
    translate_missing_extras,
)
from surgical_task_ros.core.text import escape_nested_strings, escape_undecodable


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status: 0 on success, and 2 for invalid input."""
    arguments = vars(build_parser().parse_args(argv))
    command, is_json = COMMANDS[arguments.pop("command")], arguments.pop("json", False)
    limit_default_threads()
    configure_allocator()
    from surgical_task_ros.cli.progress import ProgressDisplay

    try:
        with _exit_on_signals(), ProgressDisplay(logger) as progress, translate_missing_extras():
            output = command.run(command.options_class(**arguments, progress=progress))
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        text = json.dumps(escape_nested_strings(output.json), indent=2) if is_json else output.text
        print(escape_undecodable(text), flush=True)
        if output.wait:
            output.wait()
        if output.json.get("errors"):
            raise InputError(output.json["errors"][0])
    except InputError as error:
        return _report_error(str(error))
    except BrokenPipeError:
        return 141  # 128 + SIGPIPE
    except OSError as error:
        return _report_error(describe_os_error(error))
    except KeyboardInterrupt:
        return 130  # 128 + SIGINT
    return 0


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM and SIGHUP, so that staging directories are removed."""
    # A signal that is ignored, as under `nohup`, stays ignored.
    signals = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for signal_number in signals:
        signal.signal(signal_number, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for signal_number in signals:
            signal.signal(signal_number, signal.SIG_DFL)


def _report_error(message: str) -> int:
    print("surgical-task:", escape_undecodable(" ".join(message.splitlines())), file=sys.stderr)
    return 2
