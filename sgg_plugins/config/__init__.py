"""Config keys, their files, and what follows from them."""
