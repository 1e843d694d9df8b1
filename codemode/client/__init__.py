"""`agent`, its proxies, and the link to the daemon."""
