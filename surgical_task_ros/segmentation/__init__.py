"""Unsupervised segmentation of recordings into clusters."""
