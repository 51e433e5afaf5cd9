"""The trunks that built and fitted models share, and the product of branch and trunk."""
