"""The operations other than attention in one call each, over the same cache of plans."""
