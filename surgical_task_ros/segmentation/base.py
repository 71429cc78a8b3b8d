"""Configuration and interface of a segmentation method."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import PathLike
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.segmentation.registry import DEFAULT_METHOD, check_method
from surgical_task_ros.segmentation.segmenter import Segmenter


@dataclass(frozen=True)
class SegmentationConfig:
    """Options of `segment`. `denoise` and `pmdd` default to true for `tsc-scae` only."""

    method: str = DEFAULT_METHOD
    denoise: bool | None = None
    pmdd: bool | None = None
    autoencoder: PathLike | None = None  # A stored segmenter whose autoencoder is reused.
    model: PathLike | None = None  # A stored segmenter, which is applied without fitting.
    span_s: float | None = None  # The target mean segment duration.
    clusters: int | None = None
    backbone: str | None = None

    def __post_init__(self) -> None:
        check_method(self.method)
        if self.span_s is not None and not 0.5 <= self.span_s <= 3600:
            raise InputError(f"span {self.span_s:g}: must be from 0.5 to 3600 s")
        if self.span_s is not None and self.clusters is not None:
            raise InputError(
                "--span and --clusters both select the hierarchy level; pass only one of them"
            )

    @property
    def selects_level(self) -> bool:
        return self.span_s is not None or self.clusters is not None

    def check_options(self, supported_options: Container[str], consumer: str) -> None:
        """Raise `InputError` for an option that is set but that `consumer` would ignore."""
        for name in ("denoise", "pmdd", "autoencoder", "span_s", "clusters", "backbone"):
            if getattr(self, name) is not None and name not in supported_options:
                raise InputError(f"--{name.removesuffix('_s')}: does not apply to {consumer}")


class SegmentationMethod(Protocol):
    @property
    def supported_options(self) -> Container[str]:
        """The fields of `SegmentationConfig` that the method reads."""

    def fit(
        self,
        recordings: Sequence[Recording],
        options: SegmentationConfig,
        context: ExecutionContext,
        autoencoder: Mapping[str, Array] | None = None,
    ) -> tuple[Segmenter, list[FeatureTable]]:
        """Return the fitted segmenter and the feature tables of the valid recordings.

        `autoencoder` holds the weights loaded from `options.autoencoder`, if there are any.
        """
