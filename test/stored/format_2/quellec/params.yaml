/**:
  ros__parameters:
    format_version: 2
    stale_after_s: 0.3
    margin: 3.0
    unfamiliar_tolerance: 1.0
    rest_tolerance: 1.0
    frozen_after_s: 2.0
    tasks:
      "adjust_grip":
        name: "Adjust grip"
        archive: "archives/adjust_grip.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "position_needle":
        name: "Position needle"
        archive: "archives/position_needle.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "pull_thread":
        name: "Pull thread"
        archive: "archives/pull_thread.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "push_needle":
        name: "Push needle"
        archive: "archives/push_needle.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "reach_for_needle":
        name: "Reach for needle"
        archive: "archives/reach_for_needle.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "transfer_needle":
        name: "Transfer needle"
        archive: "archives/transfer_needle.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
