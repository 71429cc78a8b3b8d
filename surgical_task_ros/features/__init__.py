"""Feature extraction: from ticks to feature vectors."""
