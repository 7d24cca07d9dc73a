"""The scanner: a process of its own, so that its index and its work burden neither the server's memory nor its threads.

It imports no Django, and little else, so that it starts quickly. `tools.scanner.scanner` is the server's side of it.
"""
