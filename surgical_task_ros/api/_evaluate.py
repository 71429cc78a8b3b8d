"""The `evaluate` command."""

import os
from dataclasses import fields
from pathlib import Path

from surgical_task_ros.api._segment import build_segmentation_config
from surgical_task_ros.api._train import build_training_config
from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import (
    EvaluateOptions,
    RecognitionMethodOptions,
    SegmentationMethodOptions,
    split_names,
)
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.evaluation.cross_validation import cross_validate
from surgical_task_ros.evaluation.gate import GateEvaluationConfig, write_gate_parameters
from surgical_task_ros.evaluation.ground_truth import check_ground_truth
from surgical_task_ros.evaluation.label_files import score_label_files
from surgical_task_ros.evaluation.models import score_models
from surgical_task_ros.evaluation.recognition_scores import Scores
from surgical_task_ros.evaluation.segmentation_scores import score_segmentation
from surgical_task_ros.inference.offline import add_model_inputs
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.store.directory import resolve_model
from surgical_task_ros.review.report import get_page_outputs, write_scores_review
from surgical_task_ros.segmentation.base import SegmentationConfig
from surgical_task_ros.segmentation.registry import METHODS as SEGMENTATION_METHODS
from surgical_task_ros.storage.outputs import GATE_PARAMETERS, OutputTransaction
from surgical_task_ros.training.config import TrainingConfig


@declare_command(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Scores:
    """Cross-validate a method, or score models or label files, against manual labels.

    Returns:
        The scores, as `--json` prints them. Those of several models are listed under `"models"`.
    """
    out, report = Path(options.out) if options.out else None, options.report
    split, folds, hindsight = options.split, split_names(options.folds), options.hindsight
    models = _load_named_models(options)
    if models and (options.predicted or folds):
        raise InputError("--model cannot be combined with --predicted or --folds")
    if report and len(models) > 1:
        raise InputError(f"--report shows one model; got {len(models)}")
    config = _build_method_config(options, has_models=bool(models))
    if (options.predicted or isinstance(config, SegmentationConfig)) and (hindsight or folds):
        raise InputError("--hindsight and --folds apply only to a recognition method")
    gate_config = GateEvaluationConfig(split_names(options.gate), options.false_on, out)
    is_live = bool(models or isinstance(config, TrainingConfig)) and not hindsight
    gate_config.validate(is_live=is_live, model_count=len(models))
    read_config, context = options.to_read_config(), options.to_context()
    output_kinds = get_page_outputs(report) | ({out: GATE_PARAMETERS} if out else {})
    transaction = OutputTransaction(output_kinds, force=options.force)
    for _, model in models:
        read_config = add_model_inputs(model, read_config)
    recordings = open_recordings(options.data, read_config)
    check_ground_truth(recordings)
    if models:
        evaluations = score_models(models, recordings, context, split, hindsight=hindsight)
    elif isinstance(config, TrainingConfig):
        evaluations = [cross_validate(recordings, config, context, split, folds, hindsight)]
    elif isinstance(config, SegmentationConfig):
        evaluations = [score_segmentation(recordings, config, context)]
    else:
        directory = Path(options.predicted or "")
        evaluations = [score_label_files(recordings, directory, split, options.label_fps)]
    scores = [gate_config.add_scores(*evaluation, context) for evaluation in evaluations]
    with transaction.begin() as stage_output:
        if out:
            write_gate_parameters(stage_output(out), scores[0]["gate"])
        if report:
            _, predictions = evaluations[0]
            write_scores_review(report, stage_output, recordings, predictions, scores[0], context)
    return {"models": scores} if len(scores) > 1 else scores[0]


def _load_named_models(options: EvaluateOptions) -> list[tuple[str, Model]]:
    """Return each model with its display name: its path, or else its position in the list."""
    sources = options.model
    return [
        (f"model {position}" if isinstance(source, Model) else str(source), resolve_model(source))
        for position, source in enumerate(
            [sources] if isinstance(sources, Model | str | os.PathLike) else sources, 1
        )
    ]


def _build_method_config(
    options: EvaluateOptions, *, has_models: bool
) -> TrainingConfig | SegmentationConfig | None:
    """Return the method's configuration, or None if models or label files are scored.

    An option that only another kind of method reads raises `InputError`.
    """
    training_names = {field.name for field in fields(RecognitionMethodOptions)}
    segmentation_names = {field.name for field in fields(SegmentationMethodOptions)}

    def reject_options(names: set[str], subject: str) -> None:
        if set_names := sorted(name for name in names if getattr(options, name) is not None):
            raise InputError(f"option {', '.join(set_names)}: does not apply to {subject}")

    if has_models or options.predicted:
        reject_options(training_names | segmentation_names, "--model or --predicted")
        return None
    if options.method in SEGMENTATION_METHODS:
        reject_options(training_names - segmentation_names, f"the method {options.method}")
        return build_segmentation_config(options.method, options)
    reject_options(segmentation_names - training_names, f"the method {options.method}")
    return build_training_config(options.method, options)
