"""FedWild's sites as a strategy sees them: who is there, and how to ask them things."""
