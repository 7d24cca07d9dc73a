"""What `import_config` reads for the workbench."""
