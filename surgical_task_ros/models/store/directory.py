"""Saves and loads a model directory."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.features.backbone.loading import save_backbone
from surgical_task_ros.features.backbone.sources import ONNX_FILE
from surgical_task_ros.features.config import BACKBONE, FeatureConfig
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.format_1.migration import migrate_archive_from_format_1
from surgical_task_ros.models.model import Model, Task
from surgical_task_ros.models.registry import get_encoder_class, get_method
from surgical_task_ros.models.store.layout import MODEL_FILE, PARAMS_FILE, is_model_directory
from surgical_task_ros.models.store.migration import migrate_model
from surgical_task_ros.models.store.parameter_file import format_parameter_file
from surgical_task_ros.models.store.parameters import (
    MODEL_PARAMETER_NAMES,
    parse_tasks,
    read_parameter_file,
    validate_parameter,
    validate_parameters,
)
from surgical_task_ros.models.store.schema import StoredModel
from surgical_task_ros.storage.filesystem import FileVersions, get_file_versions, lock_directory
from surgical_task_ros.storage.outputs import MODEL_DIRECTORY, OutputTransaction
from surgical_task_ros.storage.schema import (
    FORMAT_VERSION,
    TYPE_KEY,
    from_state_dict,
    parse_format_version,
    to_state_dict,
)
from surgical_task_ros.storage.serialization import (
    load_finite_state_dict,
    save_state_dict,
    translate_load_errors,
)


def save_model(
    model: Model,
    directory: Path,
    *,
    force: bool = False,
    expected_versions: FileVersions | None = None,
) -> FileVersions:
    """Write `model` atomically, and return the versions of the written files.

    Args:
        model: The model.
        directory: The output directory.
        force: Replace a model that has not been edited.
        expected_versions: If given, a model in `directory` is replaced only if it has these versions.
    """
    with ExitStack() as locks:
        with OutputTransaction(
            {directory: MODEL_DIRECTORY}, force=force
        ).begin() as get_staging_path:
            _write_files(model, get_staging_path(directory))
            locks.enter_context(lock_directory(directory.resolve().parent))  # Held over the commit.
            versions = _get_versions(directory)
            if versions and expected_versions not in (None, versions):
                raise InputError(
                    f"{directory}: was changed by another process, so nothing was saved; "
                    "load that model and teach it, or use another output directory"
                )
        return _get_versions(directory)


def _get_versions(directory: Path) -> FileVersions:
    """Return the versions of the two files that every save rewrites, or () if there is no model."""
    return tuple(
        get_file_versions(filter(Path.exists, (directory / PARAMS_FILE, directory / MODEL_FILE)))
    )


def _write_files(model: Model, directory: Path) -> None:
    for path, archive in model.archives.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        save_state_dict(directory / path, to_state_dict(archive))
    if model.features.backbone:
        _save_backbone(model.features, directory / BACKBONE)
    stored = StoredModel(
        method=model.method,
        training_format_version=model.training_format_version,
        # The backbone's source is a path on this machine, and the directory has a copy.
        features=replace(model.features, backbone=model.features.backbone and BACKBONE),
        frame_ids=model.frame_ids,
        task_names=model.all_task_names,
        archive_paths=tuple((archive.task, path) for path, archive in model.archives.items()),
        encoder=to_state_dict(model.encoder),
        transition_prior=model.full_transition_prior or model.transition_prior,
        decoder_config=model.decoder_config,
        ood_reference=model.ood_reference,
        stationarity_limits=model.stationarity_limits,
        statistics=model.statistics,
        recordings=model.recordings,
        temperature=model.temperature,
        custom_k=model.custom_k,
        max_idle_s=model.max_idle_s,
        handedness=model.handedness,
        detects_camera_moves=model.detects_camera_moves,
    )
    save_state_dict(
        directory / MODEL_FILE, to_state_dict(stored) | {"format_version": FORMAT_VERSION}
    )
    (directory / PARAMS_FILE).write_text(format_parameter_file(model), "utf-8")


def _save_backbone(features: FeatureConfig, directory: Path) -> None:
    source = features.backbone
    is_complete = not features.quantized or Path(source, ONNX_FILE).exists()
    if Path(source).name == BACKBONE and is_model_directory(Path(source).parent) and is_complete:
        shutil.copytree(source, directory)  # Unlike `save_backbone`, this needs no PyTorch.
    else:
        save_backbone(source, directory)


def resolve_model(model: Model | str | os.PathLike[str]) -> Model:
    return model if isinstance(model, Model) else load_model(Path(model))


def load_model(directory: Path | str, overrides: Mapping[str, Any] | None = None) -> Model:
    """Return the model in `directory`, of the current or any earlier format version.

    Args:
        directory: The output directory of `train` or `teach`.
        overrides: Values that replace those in `params.yaml`, by dotted parameter name.
    """
    directory = Path(directory)
    params_path = directory / PARAMS_FILE
    file_versions = _get_versions(directory)  # First, so that a save during loading is detected.
    params_yaml = read_parameter_file(directory)
    values = validate_parameters(params_yaml, params_path) | {
        name: validate_parameter(name, value, params_path)
        for name, value in (overrides or {}).items()
    }
    with translate_load_errors(params_path):
        tasks = parse_tasks(values)
        parameters = {name: values[name] for name in MODEL_PARAMETER_NAMES}
        stale_after_s = values["stale_after_s"]
    names = [task.name for task in tasks]
    with translate_load_errors(directory / MODEL_FILE):
        state = load_finite_state_dict(_resolve_model_file(directory, MODEL_FILE))
        if not names or len(set(names)) < len(names) or not set(names) <= set(state["tasks"]):
            raise InputError(
                f"{params_path}: must list one or more of the tasks "
                f"{', '.join(state['tasks'])}, without duplicates"
            )
        version = parse_format_version(state.get("format_version", 1), directory / MODEL_FILE)
        archives = {
            path: _load_archive(directory, path, version)
            for path in _list_archive_paths(tasks, dict(state.get("archives", ())))
        }
        get_method(state["method"])  # Rejects an unknown method.
        stored = from_state_dict(migrate_model(state, version, archives), StoredModel)
        backbone = stored.features.backbone and _resolve_backbone_path(directory)
        encoder_class = get_encoder_class(stored.encoder[TYPE_KEY])
        model = Model(
            method=stored.method,
            training_format_version=stored.training_format_version,
            features=replace(stored.features, stale_after_s=stale_after_s, backbone=backbone),
            frame_ids=stored.frame_ids,
            tasks=tasks,
            archives=archives,
            encoder=from_state_dict(stored.encoder, encoder_class),
            transition_prior=stored.transition_prior.select_tasks(
                [stored.task_names.index(name) for name in names]
            ),
            full_transition_prior=stored.transition_prior,
            decoder_config=stored.decoder_config,
            ood_reference=stored.ood_reference,
            stationarity_limits=stored.stationarity_limits,
            statistics=stored.statistics,
            recordings=stored.recordings,
            temperature=stored.temperature,
            custom_k=stored.custom_k,
            max_idle_s=stored.max_idle_s,
            handedness=stored.handedness,
            detects_camera_moves=stored.detects_camera_moves,
            is_stored=True,
            params_yaml=params_yaml,
            file_versions=file_versions,
            **parameters,
        )
    _validate_archives(model, directory)
    return model


def _list_archive_paths(tasks: Sequence[Task], stored_paths: Mapping[str, str]) -> list[str]:
    """Include the archives of unlisted tasks, or their ticks would be assigned to other tasks."""
    if tasks[0].name not in stored_paths:  # Format 1 does not store the task of each archive.
        stored_paths = {}
    paths = {**stored_paths, **{task.name: task.archive for task in tasks}}
    return list(dict.fromkeys(paths.values()))


def _load_archive(directory: Path, path: str, version: int) -> Archive:
    with translate_load_errors(directory / path):
        state = load_finite_state_dict(_resolve_model_file(directory, path))
        return from_state_dict(
            migrate_archive_from_format_1(state) if version == 1 else state, Archive
        )


def _validate_archives(model: Model, directory: Path) -> None:
    for path, archive in model.archives.items():
        has_same_tasks = archive.tasks == model.all_task_names
        if not (len(archive) and has_same_tasks and model.encoder.is_compatible(archive)):
            raise InputError(f"{directory / path}: empty, or not an archive of this model")
    for task in model.tasks:
        archive = model.archives[task.archive]
        if task.name not in archive.tasks or (model.is_teachable and archive.task != task.name):
            raise InputError(
                f"{directory / task.archive}: not this model's archive for {task.name!r}"
            )


def _resolve_backbone_path(directory: Path) -> str:
    if not (path := _resolve_model_file(directory, BACKBONE)).is_dir():
        raise InputError(f"{path}: missing")
    for file in path.iterdir():
        _resolve_model_file(directory, f"{BACKBONE}/{file.name}")
    return str(path.resolve())


def _resolve_model_file(directory: Path, relative_path: str) -> Path:
    """Return the path of a model's file, or raise `InputError` if it is outside `directory`.

    In a model that is installed as one symlink per file, files may be beside the real `params.yaml`.
    """
    path, pure_path = directory / relative_path, PurePath(relative_path)
    allowed_roots = directory.resolve(), (directory / PARAMS_FILE).resolve().parent
    is_inside = any(map(Path(os.path.realpath(path)).is_relative_to, allowed_roots))
    if pure_path.is_absolute() or ".." in pure_path.parts or not is_inside:
        raise InputError(
            f"{directory / PARAMS_FILE}: {relative_path!r} is outside the model directory"
        )
    return path
