"""The bases of options that several methods share. `fedwild.methods` holds only methods."""
