"""Label suggestions from manual corrections, fast enough to run after each edit."""
