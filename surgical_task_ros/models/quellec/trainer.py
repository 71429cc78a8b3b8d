"""System adaptation (section 5): a temporal setup, principal axes and weights for each task."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.models.base import TrainingSet
from surgical_task_ros.models.model import make_task_keys
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.models.quellec.encoder import Projection, QuellecEncoder, compute_prefix_sums
from surgical_task_ros.models.quellec.evolution import evolve_setup
from surgical_task_ros.models.quellec.fitness import SetupScorer
from surgical_task_ros.models.quellec.weights import ClipSample

_STAGE = "searching temporal setups"


def fit_encoder(
    data: TrainingSet, config: QuellecConfig, context: ExecutionContext
) -> QuellecEncoder:
    """Return an encoder with one projection for each task, in the order of `data.tasks`."""
    examples, period_s = data.labeled, data.labeled[0].table.period_s
    prefix_sums = [
        compute_prefix_sums(data.instant.transform_table(example.table)) for example in examples
    ]
    clips = ClipSample.from_examples(examples, data.tasks)
    groups = [example.group for example in examples]
    scorer = SetupScorer(clips, prefix_sums, groups, config, context.seed)
    clips = clips.subsample_clips(config.max_clips, config.clip_balance, context.seed)
    stride = max(1, clips.lengths.sum() / config.max_fitted_ticks)
    clips = clips.resample_ticks(np.ceil(clips.lengths / stride).astype(int))

    def fit_projection(task: int) -> Projection:
        """Compare setups on the scorer's sample, and fit the best on the whole training set."""
        setup = evolve_setup(partial(scorer.score, task), config, context.seed)
        means = [clips.compute_means(prefix_sums, interval) for interval in setup]
        axes, _, weights = clips.fit_metric(means, config.ks_quantiles, config)
        return Projection(np.array(setup) * period_s, axes * weights[task])

    projections = {}
    with ThreadPoolExecutor(context.core_count) as executor:
        context.progress(_STAGE, 0)
        results = executor.map(fit_projection, range(len(data.tasks)))
        for key, projection in zip(make_task_keys(data.tasks), results, strict=True):
            projections[key] = projection
            context.progress(_STAGE, len(projections) / len(data.tasks))
    return QuellecEncoder(1 / period_s, data.instant, projections)
