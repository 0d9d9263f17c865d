"""Getting tools into the cache: the only code that uses the network."""
