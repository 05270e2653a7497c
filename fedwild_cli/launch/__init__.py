"""Starts runs: in this process, on a private SuperLink, or on a named one."""
