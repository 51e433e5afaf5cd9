"""The sweeps of built networks, and of the paper's theorems."""
