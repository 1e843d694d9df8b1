"""Each server's connection, state and log."""
