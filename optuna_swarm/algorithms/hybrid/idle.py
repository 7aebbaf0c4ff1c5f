import numpy as np
class IdleParameters:
    def __init__(self, cube, ledger, pool): self._none = np.zeros(cube.size, bool)
    def tell(self, t): pass
    def mask(self, t): return self._none
    def bid(self, c): return None
    def vary(self, p, c): pass
