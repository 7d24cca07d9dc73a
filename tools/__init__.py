"""The workbench: approved roots, and the tools that work inside them."""
