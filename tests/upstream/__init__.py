"""Runs five test files of AMD's hipDNN, with stand-ins of our own for its test SDK."""
