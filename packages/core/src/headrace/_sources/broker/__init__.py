"""A broker as a source: fetching, leases and settlement."""
