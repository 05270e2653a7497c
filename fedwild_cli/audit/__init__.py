"""The audit of a site: what is found on its disk, how that is worded, and how it is shown."""
