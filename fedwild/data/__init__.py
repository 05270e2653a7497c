"""From a user's folders, zips and manifests to the images that each site trains on.

A task's reader, in `readers`, lists the files and decodes each example. `cache` keeps the result,
`splits` and `partition` divide it, and `sites` and `scoring` are what the rest of FedWild calls.
"""
