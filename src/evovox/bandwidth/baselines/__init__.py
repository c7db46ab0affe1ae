"""The classical bandwidth extension methods, and the comparison of models with them."""
