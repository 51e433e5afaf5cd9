"""Solutions from formulas and integrals, with no grid for the equation itself."""
