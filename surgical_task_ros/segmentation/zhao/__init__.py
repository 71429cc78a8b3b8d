"""The method `tsc-scae` of Zhao et al. 2018, and its baselines `tsc` and `gmm`."""
