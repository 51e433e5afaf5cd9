"""One file for each kind of branch. Each has a `BRANCH`, which `catalogue` lists."""
