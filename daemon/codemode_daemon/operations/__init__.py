"""What clients can ask of the daemon. Importing a module here enters its operations in the table."""

from codemode_daemon.operations import control, hosting, search, servers, sign_in, tools

__all__ = ["control", "hosting", "search", "servers", "sign_in", "tools"]
