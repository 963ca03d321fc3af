"""Users' files: read into checked data, and written back in the form in which they came."""
