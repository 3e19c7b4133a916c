"""Data sets in the JSON layout, their images and statistics, and the generated demo scenes."""
