"""The finite-volume scheme that the iterative networks unroll."""
