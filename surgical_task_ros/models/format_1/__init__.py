"""Everything that only models of format 1 need: their migration and their learned encoder."""
