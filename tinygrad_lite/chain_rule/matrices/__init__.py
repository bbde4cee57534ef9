"""The chain rule in matrix form: the scalar terms, stacked."""
