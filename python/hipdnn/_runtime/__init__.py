"""Handles, plugins and logging."""
