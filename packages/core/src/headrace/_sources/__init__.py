"""Where items come from, and where their verdicts go."""
