"""A model's inputs: their shapes, what it has seen of them, their gaps and their guards."""
