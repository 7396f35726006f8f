"""Arrays of every library, read in place."""

from .arguments import Arguments
from .layout import Layout, View
from .libraries import Allocator, ArrayLibrary, library_of

__all__ = ["Allocator", "Arguments", "ArrayLibrary", "Layout", "View", "library_of"]
