"""The speed baseline: Quellec's method with direct library calls, at full resolution."""

from collections import deque

import cv2
import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from support.plain_wavelets import compute_reference_wavelet_features

from surgical_task_ros.core.samples import NS_PER_S, VIDEO, Array
from surgical_task_ros.core.synchronizer import Tick
from surgical_task_ros.features import optical_flow
from surgical_task_ros.features.config import WAVELET_MOTION
from surgical_task_ros.features.extractor import Observation
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.quellec.encoder import VIEW


class BaselineExtractor:
    def __call__(self, tick: Tick) -> Observation:
        if VIDEO not in tick.samples:
            return {}
        image, motion = tick.samples[VIDEO].pixels(), np.zeros(32, np.float32)
        gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        if previous := tick.previous_frame:
            previous_ns, previous_gray = (
                previous.stamp_ns,
                cv2.cvtColor(previous.pixels(), cv2.COLOR_BGR2GRAY),
            )
            corners = cv2.goodFeaturesToTrack(
                previous_gray,
                optical_flow.MAX_CORNERS,
                optical_flow.CORNER_QUALITY,
                gray.shape[1] / 53,
            )
            if corners is not None:
                tracked, status, _ = cv2.calcOpticalFlowPyrLK(previous_gray, gray, corners, None)
                start, end = corners[status == 1], tracked[status == 1]
                motion = optical_flow.compute_motion_histograms(
                    start, (end - start) * NS_PER_S / (tick.stamp_ns - previous_ns), gray.shape
                )
        return {WAVELET_MOTION: np.concatenate([compute_reference_wavelet_features(image), motion])}


class BaselineRecognizer:
    """Uses the temporal setups, projections and archives of `model`."""

    def __init__(self, model: Model) -> None:
        self._extract, self._encoder = BaselineExtractor(), model.encoder
        self._queue: deque[Array] = deque(maxlen=200)
        self._tasks = []
        for task in model.tasks:
            archive = model.archives[task.archive]
            is_positive = archive.active[:, archive.tasks.index(task.name)]
            classifier = KNeighborsClassifier(task.k).fit(archive.vectors[VIEW], is_positive)
            self._tasks.append((model.encoder.projections[archive.encoder], classifier))

    def __call__(self, tick: Tick) -> list[float]:
        blocks = {name: values[None] for name, values in self._extract(tick).items()}
        self._queue.append(self._encoder.instant(blocks, 1)[0])
        history, probabilities = np.array(self._queue), []
        for projection, classifier in self._tasks:
            means = []
            for offset, length in np.round(projection.intervals_s * self._encoder.rate_hz).astype(
                int
            ):
                end = max(1, len(history) - offset)
                means.append(history[max(0, end - length) : end].mean(0))
            probabilities.append(
                classifier.predict_proba([np.concatenate(means) @ projection.matrix])[0, 1]
            )
        return probabilities
