"""Whole models around a backbone, a module each. A module's `build` takes `network.Parts`."""
