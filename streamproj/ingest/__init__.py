"""Getting rows into a store.

A file goes through `importing`. A message goes from `transport` through `messages` to `stream`.
The modules beside them hold what both ways share.
"""
