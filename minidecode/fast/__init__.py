"""Code that changes what a result costs, and never the result."""
