"""The Burgers networks whose budgets are proved."""
