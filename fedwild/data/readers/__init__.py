"""How each task's data is found and decoded. `contract.Reader` says what a reader must offer."""
