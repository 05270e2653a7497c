"""What travels between the server and the sites, and in what form."""
