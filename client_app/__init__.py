"""What runs at a site: the ClientApp, the site's policy, and methods' client sides. Internal."""
