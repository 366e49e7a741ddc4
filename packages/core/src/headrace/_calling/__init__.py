"""Making the values that a handler asks for, and calling it on the loop, a thread or a process."""
