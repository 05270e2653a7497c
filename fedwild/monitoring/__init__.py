"""Watches a released model for drift."""
