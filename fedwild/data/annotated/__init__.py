"""What the readers of annotated images share: layouts, label files, shapes and COCO."""
