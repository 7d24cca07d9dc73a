"""Reading other programs' configuration files, and changing one entry while every other byte stays."""
