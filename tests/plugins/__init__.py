"""Plugins, heuristic policies and the log, through the raw ABI."""
