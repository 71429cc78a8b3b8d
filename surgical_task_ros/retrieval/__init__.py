"""Search by example, and the comparison of spans."""
