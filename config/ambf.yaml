# The AMBF surgical robotics challenge. Releases before June 2026 publish no jaw.
/**:
  ros__parameters:
    arms: ["PSM1=/CRTK/psm1", "PSM2=/CRTK/psm2"]
    # The jaw's stamp is zero, and in some releases every stamp is.
    use_arrival_time: true
    # A stationary rendered scene produces identical images.
    frozen_after_s: 0.0
