"""Users' own parts. `contracts` has what they subclass, and `loading` who may have them run."""
