"""Runs a backbone on background threads, in batches where that is faster."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Protocol

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.backbone.pooling import split_tokens
from surgical_task_ros.features.backbone.preprocessing import Preprocessing
from surgical_task_ros.features.observation import Observation


class Network(Protocol):
    preprocessing: Preprocessing

    def __call__(self, pixels: Array) -> Array:
        """Return the last hidden states of (images, 3, height, width) `pixels`."""


@dataclass(frozen=True)
class _Request:
    image: Array  # At the network's input size.
    pool: Callable[[Array], Observation]
    future: Future[Observation]


class BackboneRunner:
    """Raises on construction if the network's output is unusable."""

    def __init__(self, network: Network, thread_count: int = 1, batch_size: int = 1) -> None:
        self._network, self._batch_size = network, batch_size
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._executor = ThreadPoolExecutor(thread_count)
        self.input_size = network.preprocessing.size
        self.max_queue_length = (thread_count + 1) * batch_size  # This many keep it busy.
        hidden_state = network(network.preprocessing.create_example())[0]
        if not np.isfinite(hidden_state).all():
            raise ArithmeticError("its features are NaN or infinite")
        split_tokens(hidden_state, self.input_size)

    def submit(self, bgr: Array, pool: Callable[[Array], Observation]) -> Future[Observation]:
        """Return the future result of `pool` on the hidden state of an image."""
        future: Future[Observation] = Future()
        self._requests.put(_Request(self._network.preprocessing.resize(bgr), pool, future))
        self._executor.submit(self._run_batch)
        return future

    def _run_batch(self) -> None:
        requests: list[_Request] = []
        with suppress(Empty):
            while len(requests) < self._batch_size:
                requests.append(self._requests.get_nowait())
        if not requests:  # An earlier batch included this call's request.
            return
        try:
            # A GPU's rounding depends on the batch size, so padding makes results reproducible.
            pixels = self._network.preprocessing.normalize(
                [request.image for request in requests], self._batch_size
            )
            states = self._network(pixels)
            results = [
                request.pool(state) for request, state in zip(requests, states, strict=False)
            ]
        except Exception as error:  # Each caller gets it from its future.
            for request in requests:
                request.future.set_exception(error)
        else:
            for request, blocks in zip(requests, results, strict=True):
                request.future.set_result(blocks)
