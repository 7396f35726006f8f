"""Arrays of every library, read in place."""

from .arguments import Arguments
from .layout import Layout, View
from .libraries import Allocator, ArrayLibrary, Matcher, library_of

__all__ = ["Allocator", "Arguments", "ArrayLibrary", "Layout", "Matcher", "View", "library_of"]
