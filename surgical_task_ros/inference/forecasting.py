"""The forecast of each tick, from the archives' regressions and the transition prior."""

from collections.abc import Iterator, Sequence
from itertools import groupby, repeat

import numpy as np

from surgical_task_ros.core.results import Forecast
from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import NO_TASK, sort_naturally
from surgical_task_ros.models.model import Model, Queries


class ForecastBuilder:
    """`transition_probabilities` is (tasks + 1, tasks + 1), with "no task" last."""

    def __init__(self, model: Model, transition_probabilities: Array) -> None:
        self._model, self._weight = model, model.decoder_config.successor_weight
        self._has_transitions = bool(model.transition_prior.counts.any())
        self._weighted_prior = self._weight * transition_probabilities[:, :-1]
        # Ties are broken by name, so that the order of the tasks in `params.yaml` has no effect.
        self._sorted_names = sort_naturally(model.task_names)
        self._sorted_indices = np.array([*map(model.task_names.index, self._sorted_names)])

    def iter_forecasts(
        self, queries: Queries, current_tasks: Sequence[int | None], elapsed_s: Sequence[float]
    ) -> Iterator[tuple[str, Forecast]]:
        """Yield the most probable next task and the forecast of each tick of a batch."""
        start = 0
        for task, run in groupby(current_tasks):
            ticks = slice(start, start + len(list(run)))
            probabilities, times_s = self._model.forecaster.predict(
                queries, ticks, task, np.array(elapsed_s[ticks])
            )
            names = self._select_next_tasks(task, probabilities)
            forecasts = map(Forecast, probabilities, elapsed_s[ticks], *times_s.T.tolist())
            yield from zip(names, forecasts, strict=False)
            start = ticks.stop

    def _select_next_tasks(self, current: int | None, probabilities: Array) -> Iterator[str]:
        """Mix the transition prior into `probabilities`, in place, and return the most probable."""
        if not self._has_transitions:
            probabilities[:] = np.nan
            return repeat("")
        probabilities += self._weighted_prior[NO_TASK if current is None else current]
        if current is not None and len(self._sorted_names) > 1:
            probabilities[:, current] = 0
        probabilities /= np.maximum(1 + self._weight, probabilities.sum(1, keepdims=True))
        ranks = probabilities.take(self._sorted_indices, 1).argmax(1)
        return map(self._sorted_names.__getitem__, ranks.tolist())
