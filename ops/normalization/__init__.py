"""The normalizations reduce each row, and then rescale it while it is in the cache."""
