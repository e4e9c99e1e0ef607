"""Made-up hospitals that follow the paper: x ~ p(x | z, c) and y ~ p(y | z)."""
