"""Loading and inference for segmenters stored in format 1. None is fitted anymore."""
