# A template for a custom robot. These values override the model's params.yaml.
/**:
  ros__parameters:
    autostart: true
    # For the device gate.
    on_threshold: 0.7
    off_threshold: 0.4
    dwell_s: 0.2
