"""Atomic writes, the manifest of written files, array serialization and the cache."""
