"""What a model learns. Each family of tasks has a folder.

In it, `options.py` declares the tasks and never imports torch, `reader.py` reads their data,
`task.py` has the model, loss and metrics, and `drawing.py` and `describer.py` show the results.
"""
