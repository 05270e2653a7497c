"""Ways to choose a round's sites, a module each, named by `round.selection`.

A module defines `objections(options)`, which yields what is wrong with the `round.*` options, and
`select(sites, options, random)`, which returns the sites to invite.
"""
