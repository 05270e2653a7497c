"""Images with a target at each pixel: segmentation masks, depth, and the maps derived from them."""

from fedwild.data.readers.maps.reader import Maps

__all__ = ["Maps"]
