"""A graph as a plain ReLU network: its gadgets, its counts and its sparse layers."""
