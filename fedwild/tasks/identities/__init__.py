"""Telling people apart: face verification and re-identification."""
