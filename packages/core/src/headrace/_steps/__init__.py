"""The steps around the call of a handler. Each is left out when it is off."""
