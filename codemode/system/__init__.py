"""All that differs between operating systems. Nothing outside this package asks which one it is on.

A module here is the interface. Where the systems differ much, it takes its names from its namesake in `posix/` or
`windows/`, and the POSIX side documents them.
"""
