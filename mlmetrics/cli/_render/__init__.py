"""Tables, charts and images for the commands."""
