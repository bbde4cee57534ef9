"""Derivations: the chain rule between the named nodes of a graph, written term by term as in a textbook."""
