"""The command line, and its formula parser."""

from .commands import main

__all__ = ["main"]
