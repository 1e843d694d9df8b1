"""For agents: running their cells, and offering them tools."""
