"""Samples, spans, results, errors and options, and the synchronization of samples into ticks."""
