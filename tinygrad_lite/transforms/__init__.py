"""Function transformations (derivatives, `frozen`), structured loops, and the pytrees that they take."""
