"""What a client may see and do."""
