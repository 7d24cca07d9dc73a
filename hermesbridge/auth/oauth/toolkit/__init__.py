"""All that imports django-oauth-toolkit. Reach it only through `loader`."""
