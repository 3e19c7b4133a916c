"""One streaming evaluator with one matcher under every metric."""
