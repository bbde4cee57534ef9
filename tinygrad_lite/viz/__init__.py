"""Graph pictures, the interactive explorer, and Matplotlib plots."""
