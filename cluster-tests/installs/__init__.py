"""Installs Tercet on scratch machines. `make test-install` runs the checks."""
