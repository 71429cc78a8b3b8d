"""Publish task probabilities, forecasts and segment boundaries from images and kinematics.

The model's params.yaml has further parameters, and may change the defaults of those below.
"""

import threading
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.exceptions import InvalidTopicNameException
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.results import Result, Status
from surgical_task_ros.core.samples import VIDEO, Frame, Pause
from surgical_task_ros.inference.recognizer import Recognizer
from surgical_task_ros.io.messages import (
    build_boundary_message,
    build_forecast_message,
    build_plot_message,
    build_probabilities_message,
    serialize_message,
)
from surgical_task_ros.io.recording import Crop
from surgical_task_ros.io.signals import parse_signals
from surgical_task_ros.io.topics import PAUSE_TOPIC, parse_arms
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.store.directory import load_model
from surgical_task_ros.models.store.parameters import apply_tuning, read_parameters
from surgical_task_ros.msg import SegmentBoundary, SimilarMoment, TaskForecast, TaskProbabilities
from surgical_task_ros.nodes import diagnostics
from surgical_task_ros.nodes.input_reader import InputReader
from surgical_task_ros.nodes.recognizer_parameters import (
    RecognizerParameters,
    TaskRecognizerConfig,
    Values,
    split_values,
)
from surgical_task_ros.nodes.scheduling import LoopThread
from surgical_task_ros.srv import FindSimilar, LoadModel

if TYPE_CHECKING:
    from surgical_task_ros.nodes.teach_service import TeachService

# The last result is repeated at least every 0.2 s; the remainder is for a tick's processing time.
_HEARTBEAT_PERIOD_S = 0.1
_FIRST_HEARTBEAT_DELAY_S = 0.12  # After a tick. It exceeds the period of a 10 Hz model.
_BACKBONE_POLL_PERIOD_S = 0.01
_DIAGNOSTICS_PERIOD_S = 1.0
_MAX_NEIGHBOR_COUNT = 100
_SUCCESS = TransitionCallbackReturn.SUCCESS


class TaskRecognizer(LifecycleNode):
    """A lifecycle node around `Recognizer`. Services share it with the receive loop, under a lock."""

    def __init__(self) -> None:
        super().__init__("task_recognizer", allow_undeclared_parameters=True)
        self._recognizer: Recognizer | None = None
        self._input_reader: InputReader | None = None
        self._teach_service: TeachService | None = None
        self._loop: LoopThread | None = None
        self._lock = threading.Lock()
        self._transition_error: Exception | None = None
        self._probability_publisher = self.create_publisher(
            TaskProbabilities, "task_probabilities", 50
        )
        self._boundary_publisher = self.create_publisher(SegmentBoundary, "segment_boundaries", 50)
        self._forecast_publisher = self.create_publisher(TaskForecast, "task_forecast", 50)
        self._plot_publisher = self.create_publisher(DiagnosticArray, "task_plot", 50)
        self._diagnostics = diagnostics.DiagnosticsPublisher(self)
        self.create_service(FindSimilar, "find_similar", self._on_find_similar)
        self.create_service(LoadModel, "load_model", self._on_load_model)
        self._ros_parameters = RecognizerParameters(self, self._tune_model)
        self._is_autostarting = self._ros_parameters.autostart
        if self._is_autostarting:
            for transition in (self.trigger_configure, self.trigger_activate):
                if transition() != _SUCCESS:
                    raise self._transition_error or InputError(
                        "autostart failed to configure and activate the node"
                    )
            self._is_autostarting = False

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._load_model, rollback=self._unload_model)

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        initial_subscriptions = set(self.subscriptions)

        def destroy_new_subscriptions() -> None:
            for subscription in set(self.subscriptions) - initial_subscriptions:
                self.destroy_subscription(subscription)

        return self._run_transition(self._start_receiving, rollback=destroy_new_subscriptions)

    def on_deactivate(self, state: Any = None) -> TransitionCallbackReturn:
        if self._loop:
            self._loop.stop()
        if self._recognizer and self._input_reader:
            self._publish_results(self._recognizer.finish())
            self._input_reader.close()
        self._input_reader = self._loop = None
        return _SUCCESS

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        self.on_deactivate()
        self._unload_model()
        return _SUCCESS

    on_shutdown = on_cleanup

    def close(self) -> None:
        self.on_deactivate()
        if self._teach_service:
            self._teach_service.close()

    def _run_transition(
        self, action: Callable[[], None], rollback: Callable[[], None]
    ) -> TransitionCallbackReturn:
        """Run `action`, and report its exception, which rclpy would silently discard."""
        try:
            action()
        except Exception as error:
            self._transition_error = error
            rollback()
            if not self._is_autostarting:  # `__init__` raises it otherwise.
                is_user_error = isinstance(error, InputError | OSError)
                self.get_logger().error(str(error) if is_user_error else traceback.format_exc())
            return TransitionCallbackReturn.FAILURE
        return _SUCCESS

    def _load_model(self) -> None:
        if not (model := str(self.get_parameter("model").value)):
            raise InputError("parameter model is required: pass --ros-args -p model:=DIR")
        model_directory = Path(model).expanduser()
        self._ros_parameters.declare(read_parameters(model_directory))
        recognizer = self._create_recognizer(model_directory, self._ros_parameters.values)
        if teach_out := self._ros_parameters.values["teach_out"]:
            from surgical_task_ros.nodes.teach_service import TeachService

            output_directory = Path(teach_out).expanduser()
            self._teach_service = TeachService(
                self,
                recognizer,
                self._lock,
                model_directory,
                output_directory,
                self._set_taught_model,
            )
        self._recognizer = recognizer

    def _create_recognizer(self, model_directory: Path, values: Values) -> Recognizer:
        """Return a recognizer that is ready for its first tick, or raise for an invalid value."""
        config, overrides = split_values(values)
        self._validate_topics("arms", parse_arms(config.arms).values())
        self._validate_topics("pause_topics", config.pause_topics)
        Crop.parse(config.crop)
        model = load_model(model_directory, overrides)
        for spec in parse_signals(config.signals):
            if not spec.topic:
                raise InputError(f"parameter signals: write {spec.name}=TOPIC:FIELD; got {spec}")
            if not any(map(spec.owns_input, model.features.inputs)):
                raise InputError(f"parameter signals: the model has no signal {spec.name}")
            self._validate_topics("signals", [spec.topic])
        recognizer = Recognizer(
            model,
            video_lag_s=config.video_lag_s,
            mirror=config.mirror,
            live=True,
            device=config.device,
        )
        recognizer.warm_up()
        # The first serialization builds the type store, which would block the loop for 0.3 s.
        for build_message in (build_probabilities_message, build_forecast_message):
            serialize_message(build_message(recognizer.get_last_result(), recognizer.tasks))
        return recognizer

    def _validate_topics(self, parameter: str, topics: Iterable[str]) -> None:
        for topic in filter(None, topics):
            try:
                self.resolve_topic_name(topic.rstrip("/"))
            except (InvalidTopicNameException, RuntimeError) as error:
                raise InputError(f"parameter {parameter}: {topic!r} is not a topic name") from error

    def _on_load_model(self, request: Any, response: Any) -> Any:
        """Load the new model while the receive loop still runs the current one, and then switch."""
        try:
            if self._recognizer is None:
                raise InputError("the node is not configured; set its parameter model instead")
            if self._teach_service:
                raise InputError("the model cannot be switched while teach_out is set")
            model_directory = Path(request.model).expanduser()
            stored_values = read_parameters(model_directory)
            values = self._ros_parameters.resolve_values(stored_values)
            recognizer = self._create_recognizer(model_directory, values)
        except (InputError, OSError) as error:
            response.message = str(error)
            return response
        was_active = self._loop is not None
        self.on_deactivate()
        for source in self._recognizer.active_pause_sources:
            recognizer.push(Pause(0, source, True))
        self._recognizer = recognizer
        self._ros_parameters.replace_model(request.model, stored_values)
        self._tune_model(self._ros_parameters.values)
        if was_active:
            self._start_receiving()
        response.success, response.message = True, f"tasks: {', '.join(recognizer.tasks)}"
        return response

    def _tune_model(self, values: Values) -> None:
        assert self._recognizer
        with self._lock:
            self._recognizer.set_model(apply_tuning(self._recognizer.model, values))

    def _set_taught_model(self, model: Model) -> None:
        assert self._recognizer
        result = self._recognizer.set_model(apply_tuning(model, self._ros_parameters.values))
        if self._input_reader:
            self._publish_results([result])

    def _start_receiving(self) -> None:
        assert self._recognizer
        features = self._recognizer.model.features
        config, _ = split_values(self._ros_parameters.values)
        self._crop = Crop.parse(config.crop)
        self._published_status, self._next_heartbeat_s, self._was_silent = Status.STALE, 0.0, False
        self._input_reader = InputReader(
            self,
            features,
            parse_arms(config.arms),
            parse_signals([*features.signals, *config.signals]),
            [*(topic.rstrip("/") for topic in config.pause_topics), PAUSE_TOPIC],
            use_arrival_time=config.use_arrival_time,
        )
        self._reported_s = time.monotonic()
        self._loop = LoopThread(self, self._process_inputs)

    def _process_inputs(self) -> None:
        """Run one iteration of the receive loop: take, recognize, publish, wait."""
        assert self._recognizer
        assert self._input_reader
        with self._lock:
            for sample in self._input_reader.take_samples():
                self._was_silent = False
                cropped = self._crop.apply(sample) if isinstance(sample, Frame) else sample
                if results := self._recognizer.push(cropped):
                    self._publish_results(results)
            self._publish_results(self._recognizer.poll())
            self._run_watchdog()
            self._input_reader.update_subscriptions()
            if (now_s := time.monotonic()) - self._reported_s >= _DIAGNOSTICS_PERIOD_S:
                self._reported_s = now_s
                self._publish_diagnostics()
            awaited_ns = self._recognizer.get_pending_inputs()
            timeout_s = self._next_heartbeat_s - time.monotonic()
            if self._recognizer.has_pending_ticks:
                timeout_s = min(timeout_s, _BACKBONE_POLL_PERIOD_S)
        self._input_reader.wait_for_samples(awaited_ns, timeout_s)

    def _unload_model(self) -> None:
        if self._teach_service:
            self._teach_service.close()
        self._recognizer = self._teach_service = None
        self._ros_parameters.undeclare()

    def _publish_results(self, results: list[Result], *, is_heartbeat: bool = False) -> None:
        assert self._recognizer
        heartbeat_s = _HEARTBEAT_PERIOD_S if is_heartbeat else _FIRST_HEARTBEAT_DELAY_S
        for result in results:
            # The forecast is first, so that a gate has it when the probabilities arrive.
            if not is_heartbeat and self._forecast_publisher.get_subscription_count():
                self._forecast_publisher.publish(
                    serialize_message(build_forecast_message(result, self._recognizer.tasks))
                )
            self._probability_publisher.publish(
                serialize_message(build_probabilities_message(result, self._recognizer.tasks))
            )
            if not is_heartbeat and self._plot_publisher.get_subscription_count():
                self._plot_publisher.publish(
                    serialize_message(build_plot_message(result, self._recognizer.tasks))
                )
            for boundary in result.boundaries:
                self._boundary_publisher.publish(
                    serialize_message(build_boundary_message(boundary))
                )
            self._published_status = result.status
            self._next_heartbeat_s = time.monotonic() + heartbeat_s

    def _run_watchdog(self) -> None:
        """Detect input timeouts, and republish the last result between ticks with its stamp."""
        assert self._recognizer
        assert self._input_reader
        features, now_s = self._recognizer.model.features, time.monotonic()
        is_silent = now_s - self._input_reader.received_s > features.stale_after_s
        # Two consecutive checks, so that messages queued during a stall are read first.
        if is_silent and self._was_silent:
            self._publish_results(self._recognizer.interrupt())
        self._was_silent = is_silent
        last_result = self._recognizer.get_last_result(
            is_overdue=self._input_reader.has_overdue_input
        )
        if last_result.status != self._published_status or now_s >= self._next_heartbeat_s:
            self._publish_results([last_result], is_heartbeat=True)

    def _publish_diagnostics(self) -> None:
        assert self._recognizer
        assert self._input_reader
        recognizer, inputs, status = self._recognizer, self._input_reader, self._published_status
        model, last_result = recognizer.model, recognizer.get_last_result()
        problems = inputs.collect_problems(model.features.rate_hz)
        problems += [
            f"{inputs.get_topic(arm)} is in the frame {frame_id!r}, "
            f"but the model's {arm} is in {model.frame_ids[arm]!r}"
            for arm, frame_id in recognizer.mismatched_frame_ids.items()
        ]
        problems += dict.fromkeys(fault.message(inputs.get_topic) for fault in last_result.faults)
        if recognizer.image_fault:
            problems.append(f"{inputs.get_topic(VIDEO)}: {recognizer.image_fault}")
        level = (
            diagnostics.ERROR
            if status == Status.STALE
            else diagnostics.WARN
            if problems or status != Status.OK
            else diagnostics.OK
        )
        rates = {f"{topic} (Hz)": round(rate_hz, 1) for topic, rate_hz in inputs.rates_hz.items()}
        self._diagnostics.publish(
            level,
            "; ".join([status.name, *problems]),
            {"status": status.name, "current_task": last_result.current_task, **rates},
        )

    def _on_find_similar(self, request: Any, response: Any) -> Any:
        count = min(request.count, _MAX_NEIGHBOR_COUNT)
        with self._lock:
            neighbors = self._recognizer.find_similar(count) if self._recognizer else []
        response.moments = [
            SimilarMoment(
                recording=neighbor.recording,
                time_s=neighbor.time_s,
                tasks=neighbor.tasks,
                distance=neighbor.distance,
            )
            for neighbor in neighbors
        ]
        return response


NODE_CLASS, CONFIG_CLASS = TaskRecognizer, TaskRecognizerConfig
