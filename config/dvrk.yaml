# The da Vinci Research Kit. These values override the model's params.yaml.
/**:
  ros__parameters:
    arms: ["PSM1=/PSM1", "PSM2=/PSM2", "PSM3=/PSM3"]
    pause_topics: ["/console/clutch", "/console/camera", "/console/operator_present"]
    # A zero stamp is how the dVRK marks an invalid sample, so stamps must be used.
    use_arrival_time: false
    # If the video lags the kinematics, add:  video_lag_s: 0.1
