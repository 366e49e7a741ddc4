"""Days with one kind of trouble, on which only the bad message may suffer."""
