"""The one-call functions: one recipe for each operation, one builder, and one cache of plans."""
