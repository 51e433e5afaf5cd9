"""From a tolerance to a network's sizes: the budget's parts, probes and estimates."""
