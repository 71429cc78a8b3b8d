"""The `teach` command."""

from pathlib import Path

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import TeachOptions
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.inference.offline import add_model_inputs
from surgical_task_ros.io.opening import open_recordings, to_paths
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.store.directory import resolve_model, save_model
from surgical_task_ros.storage.outputs import MODEL_DIRECTORY, OutputTransaction
from surgical_task_ros.training.teaching import add_examples, remove_examples
from surgical_task_ros.training.teaching_data import check_teachable, load_teaching_tables


@declare_command(TeachOptions)
def teach(options: TeachOptions) -> Model:
    """Add labeled spans of known or new tasks to a model's archives. No network is trained.

    Returns:
        The updated model.
    """
    read_config, paths = options.to_read_config(), to_paths(options.data)
    removed_names = [options.forget] if isinstance(options.forget, str) else list(options.forget)
    if not (paths or removed_names):
        raise InputError("nothing to teach: pass labeled recordings, or --forget")
    model = resolve_model(options.model)
    model_path = None if isinstance(options.model, Model) else options.model
    check_teachable(model, model_path or "the model")
    if options.out is not None:  # Fail on a conflicting output before extracting features.
        OutputTransaction({Path(options.out): MODEL_DIRECTORY}, force=options.force)
    if removed_names:
        model = remove_examples(model, removed_names)
    if paths:
        recordings = open_recordings(paths, add_model_inputs(model, read_config))
        model = add_examples(model, load_teaching_tables(model, recordings, options.to_context()))
    if options.out is not None:
        # Even with `force`, do not overwrite what another process has saved since loading.
        directory = Path(options.out)
        overwrites_source = (
            model_path is not None and Path(model_path).resolve() == directory.resolve()
        )
        expected_versions = model.file_versions if overwrites_source else None
        save_model(model, directory, force=options.force, expected_versions=expected_versions)
    return model
