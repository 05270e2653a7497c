"""Agnostic learning asks of a site what Group DRO does."""

from client_app.methods.group_dro import GroupDROClient

__all__ = ["GroupDROClient"]
