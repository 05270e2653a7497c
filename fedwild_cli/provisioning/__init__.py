"""Writes a deployment: certificates, keys, and a kit for each party."""
