"""From a user's folders, zips and manifests to the images that each site trains on.

`sources` lists the files, `decoding` turns one into pixels, `cache` keeps the pixels, `splits` and
`partition` divide them, and `sites` and `scoring` are what the rest of FedWild calls.
"""
