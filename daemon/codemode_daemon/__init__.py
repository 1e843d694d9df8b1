"""The long-lived process that holds connections, sign-ins, tool snapshots and policy."""
