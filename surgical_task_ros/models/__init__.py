"""Trained models: the method interface, archives, storage, and the recognition methods."""
