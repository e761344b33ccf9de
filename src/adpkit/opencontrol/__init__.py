"""The ADP classes of OpenControl 0.3, on adpkit's methods: a script needs only its import changed.

Examples
--------
>>> import numpy as np
>>> system = NonLin(lambda t, x, u: [x[0] + u], dimension=(1, 1))
>>> controller = NonLinController(system)
>>> controller.setPolicyParam(u0=lambda x: -3 * x, explore_noise=lambda t: np.sin(7 * t))
>>> Wc, Wa = controller.offPolicy()
>>> print(f"{Wa[0, 0]:.3f}")
-2.414
"""

from adpkit.opencontrol._linear import LTIController
from adpkit.opencontrol._nonlinear import NonLinController
from adpkit.opencontrol._systems import LTI, NonLin

__all__ = ["LTI", "LTIController", "NonLin", "NonLinController"]
