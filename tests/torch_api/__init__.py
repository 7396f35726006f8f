"""`hipdnn.torch`."""
