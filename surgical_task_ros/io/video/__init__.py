"""Video files and image sequences."""
