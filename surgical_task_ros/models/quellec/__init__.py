"""The method of Quellec et al. 2014, "Real-time recognition of surgical tasks in eye surgery videos"."""
