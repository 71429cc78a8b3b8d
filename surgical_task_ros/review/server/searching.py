"""The served page's searches, which run one at a time and keep the indexes in memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, logger, translate_os_errors
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.retrieval.index import load_indexes, select_index_features
from surgical_task_ros.retrieval.search import Searcher
from surgical_task_ros.review.page_data import Json

_MATCH_COUNT = 11  # With the query, they fill a grid of three or four columns.


class SearchQueue:
    def __init__(
        self, recordings: Sequence[Recording], model: Model | None, context: ExecutionContext
    ) -> None:
        self._recordings, self._model, self._context = recordings, model, context
        self._positions = {recording.name: index for index, recording in enumerate(recordings)}
        self._searchers: dict[FeatureConfig, Searcher] = {}
        self._executor = ThreadPoolExecutor(1)

    def submit(self, request: Json, reply: Callable[[Json], None]) -> None:
        """Search for the request's span, and `reply` with its matches or an error."""
        self._executor.submit(self._respond, request, reply)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _respond(self, request: Json, reply: Callable[[Json], None]) -> None:
        response: Json = {"error": "The search failed; see the server's output."}
        try:
            with translate_os_errors():
                span = request["span"]
                response = {"matches": self._search(request["index"], span["start"], span["end"])}
        except InputError as error:
            response = {"error": str(error)}
        except Exception:  # The executor would discard it.
            logger.exception("the search failed")
        reply({"type": "matches", "id": request["id"], **response})

    def _search(self, position: int, start_s: float, end_s: float) -> list[Json]:
        query, model, context = self._recordings[position], self._model, self._context
        features = select_index_features(query, self._recordings, model)
        (query_index,) = load_indexes([query], features, model, context)
        if features not in self._searchers:
            indexes = load_indexes(self._recordings, features, model, context)
            self._searchers[features] = Searcher(indexes)
        matches = self._searchers[features].find_matches(query_index, start_s, end_s, _MATCH_COUNT)
        return [
            {
                "index": self._positions[match.recording],
                "start": match.start_s,
                "end": match.end_s,
                "distance": match.distance,
                "alignment": match.alignment_s,
            }
            for match in matches
        ]
