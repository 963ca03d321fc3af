"""What the numerical code runs on: threads, compiled kernels and small pieces of linear algebra."""
