"""Local searches: the methods, the parts that they share, and the ledger that replays them."""
