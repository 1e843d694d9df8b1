"""Secrets, sign-in, and the key that protects both."""
