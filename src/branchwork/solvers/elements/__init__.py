"""Spectral elements for advection, diffusion and reaction."""
