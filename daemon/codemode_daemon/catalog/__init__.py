"""What is known about each server's tools."""
