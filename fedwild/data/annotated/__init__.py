"""What the readers of annotated images share: layouts, label files and COCO."""
