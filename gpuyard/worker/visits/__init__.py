"""Let people into a live worker. Its supervisor starts their processes, so that they end with it."""
