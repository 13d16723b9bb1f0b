"""The web pages: rendered on the server, with a little JavaScript to keep them current."""
