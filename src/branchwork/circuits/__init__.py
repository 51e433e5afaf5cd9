"""Networks as small graphs over arrays, their ReLU gadgets, and the backends that run them."""
