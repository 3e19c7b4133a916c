"""From the field's annotation files to the JSON layout.

Each format has a reader that returns a `source.Source`. `pipeline.convert` does the rest for all of them.
"""
