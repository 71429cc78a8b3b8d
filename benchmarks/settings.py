"""List and count each method's numeric hyperparameters."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import common  # isort: skip

from surgical_task_ros.models.learned.config import LearnedConfig
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.models.transitions import DecoderConfig
from surgical_task_ros.review.suggestions.suggester import SuggestionConfig
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.pmdd import PmddConfig
from surgical_task_ros.segmentation.zhao.config import ZhaoConfig
from surgical_task_ros.training.point_labels import PointLabelConfig
from surgical_task_ros.training.self_training import SelfTrainingConfig

CONFIG_CLASSES = (
    LearnedConfig,
    SelfTrainingConfig,
    PointLabelConfig,
    SuggestionConfig,
    DecoderConfig,
    QuellecConfig,
    AutoConfig,
    ZhaoConfig,
    PmddConfig,
)


def iter_parameters(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_parameters(part, f"{name}.{key}".lstrip("."))
    elif isinstance(value, int | float):
        yield name, f"{value:g}"


if __name__ == "__main__":
    for config_class in CONFIG_CLASSES:
        rows = list(iter_parameters(asdict(config_class())))
        common.print_table([config_class.__name__, f"{len(rows)} parameters"], rows)
