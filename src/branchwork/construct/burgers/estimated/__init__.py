"""The Burgers networks whose budgets are estimated."""
