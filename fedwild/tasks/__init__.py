"""What a model learns. A task has a card in `options`, and a module here with its model and loss.

Several options may name one module. A module defines `build_model` and `TASK`; see `contract`.
"""
