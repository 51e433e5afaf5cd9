"""Gradient descent: the optimiser, its loop, its devices and its checkpoints."""
