# The dVRK's Isaac Sim. These values override the model's params.yaml.
/**:
  ros__parameters:
    arms: ["PSM1=/PSM1", "PSM2=/PSM2", "PSM3=/PSM3"]
    # While the simulation is paused, the arms are published with a zero stamp, which is invalid.
    use_arrival_time: false
    # A stationary rendered scene produces identical images.
    frozen_after_s: 0.0
