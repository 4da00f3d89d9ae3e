"""What is estimated: the CDF, its functionals, U-statistics and estimating equations."""
