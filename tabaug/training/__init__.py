"""One training loop (`run`), and the recipes that say what it trains (`recipes`)."""
