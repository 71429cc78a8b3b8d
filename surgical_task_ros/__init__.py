"""Surgical task recognition and segmentation. Import from `surgical_task_ros.api`."""

# The generated `msg`, `srv` and `action` packages may be installed apart from these sources.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)
