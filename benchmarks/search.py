"""Precision at 10 of `search`, beside subsequence DTW from dtaidistance and MASS from stumpy.

Usage: search.py [NAME…], with the names of DATA_SETS, or `model` for Suturing with a model.
Queries are a seeded sample of labeled spans, and matches come from the other operators. A match is
correct if more than half of it has the query's task.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import common  # isort: skip

import numpy as np
from search_peers import PEERS, read_standardized_kinematics

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.spans import Span
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.retrieval.index import load_indexes, select_index_features
from surgical_task_ros.retrieval.search import Match, Searcher
from surgical_task_ros.retrieval.span_selection import LabeledSpan, read_labeled_spans
from surgical_task_ros.training.config import TrainingConfig

DATA_SETS = {
    "Suturing": ("jigsaws/Suturing", "kinematics"),
    "Needle_Passing": ("jigsaws/Needle_Passing", "kinematics"),
    "DESK": ("desk", "kinematics"),
    "Suturing_video": ("jigsaws/Suturing", "video"),
    "Cholec80": ("cholec80", "video"),
}
QUERY_COUNT, MATCH_COUNT = 300, 10
# Given a query and the recordings of the other operators.
Finder = Callable[[LabeledSpan, Sequence[Recording]], list[Match]]


def get_operator(recording: Recording) -> str:
    return recording.surgeon or recording.name


def read_spans(name: str) -> tuple[list[Recording], list[LabeledSpan]]:
    directory, modality = DATA_SETS[name]
    recordings = open_recordings(common.get_data_path(directory), ReadConfig(inputs=(modality,)))
    spans = read_labeled_spans(recordings, ExecutionContext())
    return list({item.recording.name: item.recording for item in spans}.values()), spans


def sample_queries(spans: Sequence[LabeledSpan]) -> list[LabeledSpan]:
    return [spans[i] for i in np.random.default_rng(1).permutation(len(spans))[:QUERY_COUNT]]


def create_finder(recordings: Sequence[Recording], model: Model | None = None) -> Finder:
    features = select_index_features(recordings[0], recordings, model)
    indexes = {i.name: i for i in load_indexes(recordings, features, model, ExecutionContext())}

    def find_matches(query: LabeledSpan, others: Sequence[Recording]) -> list[Match]:
        index, span = indexes[query.recording.name], query.span
        end_s = max(span.end_s, span.start_s + 2 * index.period_s)
        searcher = Searcher([indexes[other.name] for other in others])
        return searcher.find_matches(index, span.start_s, end_s, MATCH_COUNT)

    return find_matches


def create_peer_finder(recordings: Sequence[Recording], peer: Callable) -> Finder:
    series = read_standardized_kinematics(recordings)

    def find_matches(query: LabeledSpan, others: Sequence[Recording]) -> list[Match]:
        times_s, values = series[query.recording.name]
        start = int(np.searchsorted(times_s, query.span.start_s))
        stop = max(start + 3, int(np.searchsorted(times_s, query.span.end_s)))
        names = [other.name for other in others for _ in series[other.name][0]]
        all_times_s, sequence = map(
            np.concatenate, zip(*(series[o.name] for o in others), strict=True)
        )
        return [
            Match(names[last], all_times_s[first], all_times_s[last], 0.0)
            for first, last in peer(values[start:stop], sequence, MATCH_COUNT)
        ]

    return find_matches


def iter_precisions(
    finder: Finder,
    queries: Sequence[LabeledSpan],
    recordings: Sequence[Recording],
    spans: Sequence[LabeledSpan],
) -> Iterator[float]:
    spans_by_task: dict[tuple[str, str], list[Span]] = {}
    for item in spans:
        spans_by_task.setdefault((item.recording.name, item.span.task), []).append(item.span)

    def is_correct(match: Match, task: str) -> bool:
        overlap_s = sum(
            max(0, min(match.end_s, span.end_s) - max(match.start_s, span.start_s))
            for span in spans_by_task.get((match.recording, task), ())
        )
        return 0 < match.end_s - match.start_s < 2 * overlap_s

    for query in queries:
        others = [r for r in recordings if get_operator(r) != get_operator(query.recording)]
        yield sum(is_correct(m, query.span.task) for m in finder(query, others)) / MATCH_COUNT


def score_data_set(name: str) -> list[object]:
    recordings, spans = read_spans(name)
    finders, queries = [create_finder(recordings)], sample_queries(spans)
    if DATA_SETS[name][1] == "kinematics":
        finders += [create_peer_finder(recordings, peer) for peer in PEERS.values()]
    scores = [np.mean(list(iter_precisions(f, queries, recordings, spans))) for f in finders]
    return [name, *(f"{score:.3f}" for score in scores), *[""] * (1 + len(PEERS) - len(scores))]


def score_fold(
    recordings: Sequence[Recording], spans: Sequence[LabeledSpan], operator: str
) -> list[float]:
    training = [recording for recording in recordings if get_operator(recording) != operator]
    config, context = TrainingConfig(), ExecutionContext(jobs=1)
    model = config.fit(*config.load_tables(training, context), context)
    queries = [q for q in sample_queries(spans) if get_operator(q.recording) == operator]
    return list(iter_precisions(create_finder(recordings, model), queries, recordings, spans))


def score_with_model() -> list[object]:
    recordings, spans = read_spans("Suturing")
    operators = sorted(set(map(get_operator, recordings)))
    folds = common.map_parallel(partial(score_fold, recordings, spans), operators)
    return ["Suturing with a model", f"{np.mean(np.concatenate(folds)):.3f}", *[""] * len(PEERS)]


if __name__ == "__main__":
    for argument in sys.argv[1:] or [*DATA_SETS, "model"]:
        row = score_with_model() if argument == "model" else score_data_set(argument)
        common.print_table(["precision at 10", "search", *PEERS], [row])
