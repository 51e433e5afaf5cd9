"""Recovering an input from measured outputs."""
