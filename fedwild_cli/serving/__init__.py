"""Runs Flower's SuperLink or SuperNode, and takes the place of its SuperExec.

Flower's SuperExec starts every app at once. In `process` isolation that job is left to another
program, which is how a server queues its runs and a site refuses an app before any of it runs.
"""
