"""Reading git's own files. Git is never run on a repository, since its configuration can name programs."""
