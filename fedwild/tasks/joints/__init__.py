"""A person's joints."""
