"""The `codemode` command: one module for each command group."""
