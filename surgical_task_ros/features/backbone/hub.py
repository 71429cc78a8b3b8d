"""Resolving a backbone's name to a local directory. Only uncached files are requested from the hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from surgical_task_ros.compute.torch_setup import require_torch
from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.features.backbone.sources import (
    CONFIG_FILE,
    PREPROCESSOR_CONFIG,
    WEIGHTS_FILE,
    split_reduction,
)

_SHARD_INDEX = "model.safetensors.index.json"
_MAX_TIMEOUT_S = 86_400


def resolve_backbone_directory(source: str) -> Path:
    """Return `source` if it is a directory, or else its snapshot in the Hugging Face cache."""
    source, _ = split_reduction(source)
    if Path(source).is_dir():
        return Path(source)
    require_torch()
    repository = _Repository(source)
    directory = repository.fetch_file(CONFIG_FILE).parent
    if not repository.fetch_optional_file(WEIGHTS_FILE, directory):
        if not (index := repository.fetch_optional_file(_SHARD_INDEX, directory)):
            raise InputError(f"{source}: has no safetensors weights, and no other format is loaded")
        for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
            repository.fetch_file(shard, directory.name)
    repository.fetch_optional_file(PREPROCESSOR_CONFIG, directory)
    return directory


@contextmanager
def disable_hub_requests() -> Iterator[None]:
    """`local_files_only` does not cover the other repositories that a configuration may name."""
    from huggingface_hub import constants

    was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline


class _Repository:
    def __init__(self, name: str) -> None:
        self._name, self._has_logged_download = name, False

    def fetch_file(self, filename: str, revision: str | None = None) -> Path:
        """Return the path of the cached file, after downloading it if necessary."""
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

        if isinstance(path := try_to_load_from_cache(self._name, filename, revision=revision), str):
            return Path(path)
        if not (self._has_logged_download or constants.HF_HUB_OFFLINE):
            self._has_logged_download = True
            logger.warning(
                "downloading the backbone %s from %s to %s; later runs use that copy",
                *(self._name, constants.ENDPOINT, constants.HF_HUB_CACHE),
            )
        # The calling program may have imported the client before the environment variable was set.
        constants.HF_HUB_DISABLE_TELEMETRY = True
        # Sites with a mirror set this timeout to decades, which overflows in the HTTP client.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_S)
        return Path(hf_hub_download(self._name, filename, revision=revision))

    def fetch_optional_file(self, filename: str, snapshot: Path) -> Path | None:
        """Like `fetch_file`, but return None if the revision of `snapshot` has no such file."""
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        # The cache's documented record of a missing file. The client omits it behind some mirrors.
        marker = snapshot.parents[1] / ".no_exist" / snapshot.name / filename
        if marker.exists():
            return None
        try:
            return self.fetch_file(filename, snapshot.name)
        except EntryNotFoundError as error:
            # A mirror answers with a plain 404, which the client reports like an unreachable hub.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if isinstance(error, LocalEntryNotFoundError) and status != HTTPStatus.NOT_FOUND:
                raise
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            return None
