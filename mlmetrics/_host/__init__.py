"""The only code that looks at a stack or patches an object. docs/private-apis.md lists its uses.

It imports nothing else of the package.
"""
