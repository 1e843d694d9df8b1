"""The jobs that this daemon has open: their files, their commits and who is running each. The rules are in `codemode.jobs`."""
