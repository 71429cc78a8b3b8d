"""Display titles of the scores by JSON key, for the terminal and the review page."""

RECOGNITION = {
    "accuracy": "frame accuracy, %",
    "no_answer": "  time with no prediction, counted as errors, %",
    "precision": "mean precision of the tasks, %",
    "recall": "mean recall of the tasks, %",
    "jaccard": "mean Jaccard index of the tasks, %",
    "edit": "edit score",
    "f1_10": "segment F1 at 10 % overlap",
    "f1_25": "segment F1 at 25 % overlap",
    "f1_50": "segment F1 at 50 % overlap",
    "mean_az": "mean Az over clips",
    "clip_accuracy": "top-1 clip accuracy, %",
    "calibration_error": "expected calibration error",
    "start_delay_median_s": "start delay, median, s",
    "start_delay_p90_s": "start delay, 90th percentile, s",
    "false_starts_per_min": "false starts per minute",
    "next_task_accuracy": "next-task accuracy, %",
    "next_task_baseline": "  of the most frequent successor, %",
    "degraded": "degraded, %",
    "unfamiliar": "unfamiliar, %",
}
SEGMENTATION = {
    "seg_acc": "seg-acc",
    "boundary_f1": "boundary F1",
    "nmi": "pooled NMI",
    "no_answer": "time with no prediction, %",
    "transition_nmi": "NMI of transition states",
}

BY_TASK = {
    "az": "Az",
    "f1": "F1",
    "precision": "precision, %",
    "recall": "recall, %",
    "jaccard": "Jaccard, %",
    "false_s_per_min": "false s/min",
    "false_starts_per_min": "false starts/min",
}
BY_GROUP = {"accuracy": "accuracy", "edit": "edit", "f1_50": "F1 at 50 %"}
HEADLINES = (
    "accuracy",
    "no_answer",
    "edit",
    "f1_50",
    "mean_az",
    "calibration_error",
    "start_delay_median_s",
    "seg_acc",
    "boundary_f1",
    "nmi",
)
GATE = {
    "on_threshold": "on_threshold",
    "off_threshold": "off_threshold",
    "dwell_s": "dwell_s",
    "hold_s": "hold_s",
    "coverage": "coverage, %",
    "false_on_s_per_min": "false-on, s/min",
    "switch_ons_per_min": "switch-ons/min",
}
