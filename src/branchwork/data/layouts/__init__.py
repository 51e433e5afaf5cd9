"""Inferring from a file's names and dimensions what its samples, inputs and points are."""
