"""A completion as a web page. Only `figures` and `page` need Matplotlib."""
