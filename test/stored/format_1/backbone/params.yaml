/**:
  ros__parameters:
    format_version: 1
    stale_after_s: 0.3
    margin: 1.5
    unfamiliar_tolerance: 1.0
    tasks:
      "adjust_grip":
        name: "Adjust grip"
        archive: "archives/shared.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "position_needle":
        name: "Position needle"
        archive: "archives/shared.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "pull_thread":
        name: "Pull thread"
        archive: "archives/shared.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "push_needle":
        name: "Push needle"
        archive: "archives/shared.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "reach_for_needle":
        name: "Reach for needle"
        archive: "archives/shared.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
      "transfer_needle":
        name: "Transfer needle"
        archive: "archives/shared.npz"
        k: 5
        start_threshold: 0.5
        end_threshold: 0.5
