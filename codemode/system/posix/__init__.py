"""Implements `codemode.system` for Linux and macOS."""
