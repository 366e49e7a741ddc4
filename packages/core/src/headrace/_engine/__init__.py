"""Buffers, verdicts and the one dispatcher that serves every host. Nothing here does I/O."""
