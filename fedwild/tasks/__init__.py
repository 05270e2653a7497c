"""What a model learns. A task has a card in `cards`, and a module here with its model and loss.

Several cards may name one module. A module defines `build_model` and `TASK`; see `contract`.
"""
