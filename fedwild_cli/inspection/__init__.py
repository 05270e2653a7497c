"""How `fedwild inspect` shows what it found."""
