"""Everything that touches the host. Importing this package changes nothing; `patches.install()` does."""
