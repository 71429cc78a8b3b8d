"""The default method: a hidden semi-Markov model (HSMM) whose states are merged into clusters."""
