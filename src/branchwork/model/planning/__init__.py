"""Planning further runs: inputs like the training ones, and the choice among candidates."""
