"""The plugin that is copied into Hermes. It uses only the standard library; the bridge imports its pure modules."""
