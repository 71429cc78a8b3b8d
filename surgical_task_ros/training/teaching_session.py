"""Teaching a model that is in use, and saving it after each labeled example."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.store.directory import load_model, save_model
from surgical_task_ros.models.store.parameters import MODEL_PARAMETER_NAMES
from surgical_task_ros.storage.outputs import MODEL_DIRECTORY, OutputTransaction
from surgical_task_ros.training.teaching import add_examples
from surgical_task_ros.training.teaching_data import check_teachable


class TeachingSession:
    """Keeps parameter overrides in the running model, and out of the saved one.

    Args:
        running_model: The model in use, as loaded from `model_directory` with any overrides.
        model_directory: The directory that it was loaded from.
        output_directory: Where the taught model is saved: a new directory, or `model_directory`.
    """

    def __init__(self, running_model: Model, model_directory: Path, output_directory: Path) -> None:
        check_teachable(running_model, model_directory)
        overwrites_source = output_directory.resolve() == model_directory.resolve()
        if not overwrites_source and not _is_empty(output_directory):
            raise InputError(
                f"parameter teach_out: {output_directory} exists; "
                "to continue from it, also pass it as the parameter model, or name a new directory"
            )
        # Raises if the directory holds a model that the user has edited.
        OutputTransaction({output_directory: MODEL_DIRECTORY}, force=True)
        self._stored_model = load_model(model_directory)
        if self._stored_model.file_versions != running_model.file_versions:
            raise InputError(f"{model_directory}: was changed by another process while loading")
        self._initial_model, self._output_directory = running_model, output_directory
        self._task_overrides = _get_task_overrides(running_model, self._stored_model)
        self._output_versions = running_model.file_versions if overwrites_source else ()

    def add_example(self, example: FeatureTable) -> Model:
        """Teach and save the model, and return it with the overrides applied, ready to run.

        Raises:
            InputError: The example is invalid, or another process has saved a model in the output
                directory. Nothing is changed.
        """
        # The overridden parameters also decide which examples are valid.
        model = add_examples(_copy_parameters(self._initial_model, self._stored_model), [example])
        tasks = (replace(task, **self._task_overrides.get(task.name, {})) for task in model.tasks)
        running_model = replace(model, tasks=tuple(tasks))
        running_model.classifier.prepare()
        stored_model = _copy_parameters(self._stored_model, model)
        self._output_versions = save_model(
            stored_model,
            self._output_directory,
            force=True,
            expected_versions=self._output_versions,
        )
        self._stored_model = stored_model
        return running_model


def _is_empty(directory: Path) -> bool:
    return not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))


def _copy_parameters(source: Model, target: Model) -> Model:
    """Return `target` with the parameters of `source` that belong to no task."""
    features = replace(target.features, stale_after_s=source.features.stale_after_s)
    parameters = {name: getattr(source, name) for name in MODEL_PARAMETER_NAMES}
    return replace(target, features=features, **parameters)


def _get_task_overrides(running_model: Model, stored_model: Model) -> dict[str, dict[str, Any]]:
    """Return, by task name, the parameters of `running_model` that differ from the stored ones."""
    stored_tasks = {(task.name, task.archive): task for task in stored_model.tasks}
    if {(task.name, task.archive) for task in running_model.tasks} != stored_tasks.keys():
        raise InputError(
            "parameter teach_out: cannot be used with an override of tasks.KEY.name or "
            "tasks.KEY.archive; set those in the model's params.yaml"
        )
    return {
        task.name: dict(
            asdict(task).items() - asdict(stored_tasks[task.name, task.archive]).items()
        )
        for task in running_model.tasks
    }
