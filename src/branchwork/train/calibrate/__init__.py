"""Measuring a fitted branch on runs that it has not seen."""
