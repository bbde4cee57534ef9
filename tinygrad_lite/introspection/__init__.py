"""Inspect the user's code and objects. The compiler's guards and `nn` both build on this."""
