"""Times the product, the engine's floor and the peers in one run. See docs/performance.md."""
