"""What methods do at a site. A module has a method's name, and defines a `ClientMethod`."""
