"""Writers, and the way from a writer to a broker."""
