"""What clients can ask of the daemon. Importing a module here enters its operations in the table."""

from codemode_daemon.operations import control, hosting, servers, sign_in, tools

__all__ = ["control", "hosting", "servers", "sign_in", "tools"]
