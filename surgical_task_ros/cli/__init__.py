"""The `surgical-task` command."""
