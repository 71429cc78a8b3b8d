"""Kinematics in text files."""
