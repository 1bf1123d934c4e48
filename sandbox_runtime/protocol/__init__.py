"""What the controller and a container say to each other. Both sides import this package."""
