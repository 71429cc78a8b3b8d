"""The Python API: one function per command, and the classes for a custom recognition loop.

`help(api.train)`, for example, lists a function's arguments. An argument of `None` counts as
omitted, and a list of names may be a comma-separated string. Invalid input raises `InputError`, and
warnings go to the logger `surgical_task_ros`. Names are imported on first use, to start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from surgical_task_ros.core.errors import translate_missing_extras

if TYPE_CHECKING:
    from surgical_task_ros.api._convert import convert as convert
    from surgical_task_ros.api._evaluate import evaluate as evaluate
    from surgical_task_ros.api._export import export as export
    from surgical_task_ros.api._inspect import inspect as inspect
    from surgical_task_ros.api._read import read as read
    from surgical_task_ros.api._recognize import recognize as recognize
    from surgical_task_ros.api._report import report as report
    from surgical_task_ros.api._review import review as review
    from surgical_task_ros.api._search import search as search
    from surgical_task_ros.api._segment import segment as segment
    from surgical_task_ros.api._teach import teach as teach
    from surgical_task_ros.api._train import train as train
    from surgical_task_ros.core.errors import InputError as InputError
    from surgical_task_ros.core.results import Status as Status
    from surgical_task_ros.core.samples import Frame as Frame
    from surgical_task_ros.core.samples import Jaw as Jaw
    from surgical_task_ros.core.samples import Pause as Pause
    from surgical_task_ros.core.samples import Pose as Pose
    from surgical_task_ros.core.samples import Signal as Signal
    from surgical_task_ros.inference.recognizer import Recognizer as Recognizer
    from surgical_task_ros.models.store.directory import load_model as load_model

_MODULE_BY_NAME = {
    "convert": "api._convert",
    "evaluate": "api._evaluate",
    "export": "api._export",
    "inspect": "api._inspect",
    "read": "api._read",
    "recognize": "api._recognize",
    "report": "api._report",
    "review": "api._review",
    "search": "api._search",
    "segment": "api._segment",
    "teach": "api._teach",
    "train": "api._train",
    "load_model": "models.store.directory",
    "Recognizer": "inference.recognizer",
    "Status": "core.results",
    "InputError": "core.errors",
    "Frame": "core.samples",
    "Jaw": "core.samples",
    "Pose": "core.samples",
    "Signal": "core.samples",
    "Pause": "core.samples",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with translate_missing_extras():
        return getattr(import_module(f"surgical_task_ros.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULE_BY_NAME)
