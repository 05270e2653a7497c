"""The one trainer, the hooks that methods give it, and their mathematics."""
