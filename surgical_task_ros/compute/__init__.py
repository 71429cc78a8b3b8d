"""Parallel execution, the setup of numerical libraries, and shared mathematics."""
