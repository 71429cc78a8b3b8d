"""Recordings to a model: time scale, weak supervision, self-training and teaching."""
