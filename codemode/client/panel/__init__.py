"""`agent.panel()`, with a module for each of its parts."""
