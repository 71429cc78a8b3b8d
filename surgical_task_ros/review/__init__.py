"""Visualization of results: the review page, its server, reports and the video overlay."""
