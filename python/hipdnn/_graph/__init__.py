"""The graph: building, lowering, lifting, files and drawings."""
