"""The only code that looks at a stack or patches an object.

It imports nothing else of the package. docs/contributing/private-apis.md lists its uses.
"""
