"""What `stop_early` saves, and what it loses."""
