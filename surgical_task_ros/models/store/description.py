"""The summary of a model that `inspect` reports."""

from pathlib import Path
from typing import Any

from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.store.directory import load_model
from surgical_task_ros.storage.schema import to_state_dict


def describe_model(directory: Path) -> dict[str, Any]:
    """Return the JSON-serializable summary of the model in `directory`."""
    model = load_model(directory)
    tasks = [
        to_state_dict(task)
        | to_state_dict(model.statistics.tasks[task.name])
        | _describe_archive(model, model.archives[task.archive])
        for task in model.tasks
    ]
    idle_archives = (
        _describe_archive(model, archive) for archive in model.archives.values() if not archive.task
    )
    return {
        "path": str(directory),
        "method": model.method,
        **to_state_dict(model.features),
        "frame_ids": model.frame_ids,
        **to_state_dict(model.statistics),
        "tasks": tasks,
        "can_be_taught": model.is_teachable,
        "no_task_archive": next(idle_archives, None) if model.is_teachable else None,
    }


def _describe_archive(model: Model, archive: Archive) -> dict[str, Any]:
    """Return the number of entries, in total and by recording."""
    recordings = {recording.name: recording for recording in model.recordings}
    origins = []
    for name, entry_count in archive.count_entries_by_recording().items():
        recording = recordings.get(name)
        origins.append(
            {
                "recording": name,
                "entries": entry_count,
                "taught": bool(recording and recording.is_taught),
                "by_model": recording and not recording.is_manual,
            }
        )
    return {"entries": len(archive), "origins": origins}
