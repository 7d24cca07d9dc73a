"""`make bench`: the bridge beside its peers. docs/contributing.md has the method and the figures."""
