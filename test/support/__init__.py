"""What several tests need. The benchmarks borrow from here too."""
