"""What `fedwild predict` prints, and what it writes to a folder."""
