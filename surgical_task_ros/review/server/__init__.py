"""The server of the `review` command, which saves each edit and updates the suggestions."""
