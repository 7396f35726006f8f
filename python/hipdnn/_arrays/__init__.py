"""Arrays of every library, read in place."""

from .arguments import Arguments
from .layout import Layout, View
from .libraries import ArrayLibrary, library_of

__all__ = ["Arguments", "ArrayLibrary", "Layout", "View", "library_of"]
