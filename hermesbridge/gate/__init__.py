"""The one way in for a call: declaring tools, validating arguments, checking switches, auditing."""
