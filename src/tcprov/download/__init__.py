"""Get tools into the cache. No other package of tcprov uses the network."""
