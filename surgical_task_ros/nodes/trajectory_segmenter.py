"""Serve the actions `segment_recordings` and `search_recordings`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from rclpy.task import Future

from surgical_task_ros.action import SearchRecordings, SegmentRecordings
from surgical_task_ros.api.options import SearchOptions
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.options import declare_option
from surgical_task_ros.io.messages import build_boundary_message, serialize_message
from surgical_task_ros.msg import SegmentBoundary, SpanMatch
from surgical_task_ros.nodes.offline_job import (
    JobFunction,
    JobProgress,
    JobRequest,
    JobResult,
    OfflineJob,
    search_recordings,
    segment_recordings,
)
from surgical_task_ros.nodes.parameters import declare_parameters
from surgical_task_ros.nodes.scheduling import create_steady_timer
from surgical_task_ros.segmentation.result import get_boundaries

_POLL_PERIOD_S = 0.05
_BOUNDARY_HISTORY_DEPTH = 100_000


@dataclass(frozen=True)
class TrajectorySegmenterConfig:
    data_root: str = declare_option("", "Directory that must contain a goal's recordings")
    output_root: str = declare_option("", "Directory that must contain a goal's output")
    jobs: int = declare_option(0, "Number of processes; 0 for one per core", limits=(0, 1024))
    device: str = declare_option("auto", "PyTorch device: auto, cpu, cuda…")
    fps: float = declare_option(0.0, "Frame rate of image directories", limits=(0, 10_000))
    page: bool = declare_option(True, "Also write the review page")


class TrajectorySegmenter(Node):
    """An invalid goal is accepted and then aborted, because a rejection cannot carry a reason."""

    def __init__(self) -> None:
        super().__init__("trajectory_segmenter")
        self._config = declare_parameters(self, TrajectorySegmenterConfig)
        self._data_root = self._resolve_root("data_root", self._config.data_root)
        self._output_root = self._resolve_root("output_root", self._config.output_root)
        if not self._data_root.is_dir():
            raise InputError(f"parameter data_root: {self._data_root}: no such directory")
        qos = QoSProfile(depth=_BOUNDARY_HISTORY_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._boundary_publisher = self.create_publisher(
            SegmentBoundary, "~/segment_boundaries", qos
        )
        self._job: OfflineJob | None = None
        self._servers = [
            self._create_server(SegmentRecordings, "segment_recordings", self._segment),
            self._create_server(SearchRecordings, "search_recordings", self._search),
        ]

    def close(self) -> None:
        if self._job:
            self._job.stop()
        for server in self._servers:
            server.destroy()

    @staticmethod
    def _resolve_root(name: str, path: str) -> Path:
        if not path:
            raise InputError(
                f"parameter {name} is required: pass --ros-args -p data_root:=DIR -p output_root:=DIR"
            )
        return Path(path).expanduser().resolve()

    def _create_server(self, action: Any, name: str, execute: Any) -> ActionServer:
        async def execute_goal(goal_handle: Any) -> Any:
            try:
                result, fields = await execute(goal_handle)
            except InputError as error:
                goal_handle.canceled() if goal_handle.is_cancel_requested else goal_handle.abort()
                self.get_logger().warning(str(error))
                return action.Result(message=str(error))
            goal_handle.succeed()
            return action.Result(success=True, message="\n".join(result.warnings), **fields)

        return ActionServer(
            self,
            action,
            name,
            execute_goal,
            callback_group=ReentrantCallbackGroup(),
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )

    async def _segment(self, goal_handle: Any) -> tuple[JobResult, dict[str, Any]]:
        goal = goal_handle.request
        function = partial(segment_recordings, goal.method or "auto", goal.seed, self._config.page)
        result = await self._run_job(goal_handle, function, SegmentRecordings.Feedback)
        label_files, segments = result.value
        serialized_messages = [
            serialize_message(build_boundary_message(boundary, recording=segment.recording))
            for segment in segments
            for boundary in get_boundaries(segment)
        ]
        for data in serialized_messages:
            self._boundary_publisher.publish(data)
        boundaries = [deserialize_message(data, SegmentBoundary) for data in serialized_messages]
        return result, {"label_files": label_files, "boundaries": boundaries}

    async def _search(self, goal_handle: Any) -> tuple[JobResult, dict[str, Any]]:
        goal = goal_handle.request
        clip, top = (goal.query, goal.start_s, goal.end_s), goal.top or SearchOptions.top
        function = partial(search_recordings, clip, top, goal.model)
        result = await self._run_job(goal_handle, function, SearchRecordings.Feedback)
        return result, {"matches": [SpanMatch(**match.to_json()) for match in result.value]}

    async def _run_job(
        self, goal_handle: Any, function: JobFunction, feedback_class: Any
    ) -> JobResult:
        """Return the goal's result. Raise `InputError` if it fails or is canceled."""
        if self._job:
            raise InputError("busy with another goal")
        self._job = job = OfflineJob(function, self._build_request(goal_handle.request))
        future = Future(executor=self.executor)

        def poll_job() -> None:
            try:
                while not future.done():
                    if goal_handle.is_cancel_requested:
                        raise InputError("canceled")
                    if (update := job.poll()) is None:
                        return
                    if isinstance(update, JobProgress):
                        goal_handle.publish_feedback(
                            feedback_class(stage=update.stage, progress=update.fraction)
                        )
                    else:
                        future.set_result(update)
            except InputError as error:
                future.set_exception(error)

        timer = create_steady_timer(self, _POLL_PERIOD_S, poll_job)
        try:
            result: JobResult = await future
            return result
        finally:
            self.destroy_timer(timer)
            job.stop()
            self._job = None

    def _build_request(self, goal: Any) -> JobRequest:
        return JobRequest(
            data_root=self._data_root,
            output_root=self._output_root,
            recordings=tuple(goal.recordings),
            output=goal.output,
            inputs=tuple(filter(None, map(str.strip, goal.inputs))),
            fps=self._config.fps or None,
            jobs=self._config.jobs,
            device=self._config.device,
            force=goal.force,
        )


NODE_CLASS, CONFIG_CLASS = TrajectorySegmenter, TrajectorySegmenterConfig
