"""Finite volumes, for masks, slanted jumps and shocks."""
