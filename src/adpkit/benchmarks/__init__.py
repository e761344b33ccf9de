"""Control problems with known optima. Each function returns a ``Benchmark``; ``PROBLEMS`` lists them by name.

Examples
--------
>>> problem = PROBLEMS["cosine"]()
>>> problem.optimum, problem.lqr_cost
(1.5, 1.65611)
"""

from collections.abc import Callable

from adpkit.benchmarks._benchmark import Benchmark
from adpkit.benchmarks._converse import converse
from adpkit.benchmarks._published import published_law
from adpkit.benchmarks._regulation import (
    cart_pole,
    cosine,
    diesel,
    diesel_opencontrol,
    pendulum,
    quadrotor,
    suspension,
    van_der_pol,
    varying_r,
)
from adpkit.benchmarks._tracking import (
    cosine_tracking,
    cosine_tracking_wide,
    discounted_tracking,
    linear_tracking,
    two_link,
)

PROBLEMS: dict[str, Callable[..., Benchmark]] = {
    "linear_tracking": linear_tracking,
    "two_link": two_link,
    "cosine_tracking": cosine_tracking,
    "cosine_tracking_wide": cosine_tracking_wide,
    "cosine": cosine,
    "pendulum": pendulum,
    "suspension": suspension,
    "diesel": diesel,
    "diesel_opencontrol": diesel_opencontrol,
    "van_der_pol": van_der_pol,
    "converse": converse,
    "discounted_tracking": discounted_tracking,
    "varying_r": varying_r,
    "cart_pole": cart_pole,
    "quadrotor": quadrotor,
}

__all__ = ["PROBLEMS", "Benchmark", "published_law"]
__all__ += list(PROBLEMS)
