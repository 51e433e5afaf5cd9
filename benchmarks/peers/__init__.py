"""Other libraries' models on Branchwork's benchmark tasks. `__main__.py` has the commands."""
