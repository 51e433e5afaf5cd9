"""Where a model answers, and its error bars there."""
