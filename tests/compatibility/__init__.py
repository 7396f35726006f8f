"""What users of a released version rely on: its public names, and the files that it wrote."""
