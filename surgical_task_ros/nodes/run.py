"""Entry points of the nodes: startup, spinning and clean shutdown."""

import inspect
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from surgical_task_ros.compute.runtime import configure_allocator, limit_default_threads
from surgical_task_ros.core.errors import InputError, translate_missing_extras
from surgical_task_ros.core.options import get_options
from surgical_task_ros.nodes.transport import use_large_image_profile


def require_ros() -> None:
    if find_spec("rclpy") is None:
        raise InputError("ROS 2 is required: source its setup.bash, or install the extra [ros]")
    if find_spec("surgical_task_ros.msg") is None:
        raise InputError(
            "surgical_task_ros.msg is not importable: in the repository, with a C++ compiler, "
            "run `make install` and `source .venv/bin/activate`"
        )


def run_node(name: str, next_command: Sequence[str] = ()) -> int:
    """Spin the `NODE_CLASS` of the module `name` until it is done or interrupted.

    If the node finishes by itself, `next_command` replaces this process. Return the exit status.
    """
    environment = dict(os.environ)
    limit_default_threads()
    configure_allocator()
    # The handler only ends the loop, so the node can still publish, and a second signal is harmless.
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda signum, _: received_signals.append(signum))
    try:
        require_ros()
        use_large_image_profile()
        with translate_missing_extras():
            module = import_module(f"surgical_task_ros.nodes.{name}")
        if {"-h", "--help"} & set(sys.argv[1 : 2 if next_command else None]):
            print(_format_help(name, module))
        else:
            _spin_node(module.NODE_CLASS, received_signals, [] if next_command else sys.argv)
            if next_command and not received_signals:
                os.execvpe(next_command[0], list(next_command), environment)
    except (InputError, OSError) as error:
        print(f"{name}:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    finally:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
    return 0


def _format_help(name: str, module: ModuleType) -> str:
    from surgical_task_ros.nodes.parameters import format_parameter_help

    lines = [
        f"usage: {name} [--ros-args [-p NAME:=VALUE]… [-r TOPIC:=OTHER]…]",
        "",
        inspect.getdoc(module),
    ]
    if config_class := getattr(module, "CONFIG_CLASS", None):
        lines += ["", "parameters:", *map(format_parameter_help, get_options(config_class))]
    return "\n".join(map(str, lines))


def _spin_node(node_class: Any, received_signals: list[int], arguments: list[str]) -> None:
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.impl.implementation_singleton import rclpy_implementation
    from rclpy.signals import SignalHandlerOptions

    try:
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except (
        rclpy_implementation.RCLError,
        rclpy_implementation.RCLInvalidROSArgsError,
        rclpy_implementation.UnknownROSArgsError,
    ) as error:
        raise InputError(f"invalid ROS arguments: {error}") from error
    try:
        node = node_class()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        try:
            while not received_signals and not getattr(node, "is_done", False):
                executor.spin_once(0.1)
        finally:
            # Not in `destroy_node`: since Kilted, rclpy also calls that if the constructor failed.
            if hasattr(node, "close"):
                node.close()
            node.destroy_node()
    finally:
        rclpy.try_shutdown()


def after_recognizer() -> int:
    return run_node("after_recognizer", sys.argv[1:])


device_gate = partial(run_node, "device_gate")
recording_player = partial(run_node, "recording_player")
surgery_simulator = partial(run_node, "surgery_simulator")
task_overlay = partial(run_node, "task_overlay")
task_recognizer = partial(run_node, "task_recognizer")
trajectory_segmenter = partial(run_node, "trajectory_segmenter")

if __name__ == "__main__":
    raise SystemExit(run_node(sys.argv[1]))
