"""Other projects' management tools, unchanged. `make test-tools` unpacks and runs them."""
