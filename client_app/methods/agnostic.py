"""Agnostic federated learning at a site."""

from client_app.methods.group_dro import GroupDROClient


class AgnosticClient(GroupDROClient):
    """It asks of a site what Group DRO does."""
