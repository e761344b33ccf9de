"""What a learner needs of its law."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca

from adpkit._arrays import Array
from adpkit._control.report import Check
from adpkit._logs.log import Log
from adpkit._model.plant import Plant
from adpkit._native.function import Function
from adpkit._native.tape import joined
from adpkit._online.memory import Memory
from adpkit._online.settings import Settings
from adpkit._online.terms import Named


class Law(ABC):
    """A law's compiled step and first memory. It is never changed, so copies of a learner share it.

    ``shared`` has a symbol for each of the first arrays in the memory, and ``signals`` names the very first.
    """

    name: str
    settings: Settings
    drift: Named
    value: Named
    shared: dict[str, ca.SX]
    signals: tuple[str, ...]
    first_memory: Memory
    entry: Any

    @abstractmethod
    def f(self, x: ca.SX) -> ca.SX: ...

    @abstractmethod
    def g(self, x: ca.SX) -> ca.SX: ...

    @abstractmethod
    def policy(self, x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX: ...

    @abstractmethod
    def study(self, memory: Memory, logs: Sequence[Log]) -> None:
        """Take in a history."""

    @abstractmethod
    def points(self, memory: Memory) -> Array:
        """The rows ``[e, xd]`` in use."""

    @abstractmethod
    def data_check(self, memory: Memory) -> Check:
        """Whether the data pin the model down, and the model fits them."""

    def state(self, memory: Memory) -> dict[str, Array]:
        """What has been learned, as vectors to save."""
        return memory.state()

    def restore(self, memory: Memory, state: Mapping[str, Any]) -> None:
        memory.restore(state)

    def alternatives(self, memory: Memory) -> list[Plant]:
        """Other models that the data allow, if the law can tell."""
        return []

    def critic(self, x: ca.SX, xd: ca.SX) -> ca.SX:
        return ca.dot(self.shared["critic"], self.value.function(x - xd, xd))

    def frozen(self, build: Any, count: int, memory: Memory, shape: tuple[int, ...] | None = None) -> Function:
        """``build``, which takes ``count`` vectors of the state's size, with the numbers now in ``memory``."""
        shared = joined(list(self.shared.values()))
        numbers = ca.SX(ca.DM(memory.flat))
        return Function.of(
            lambda *a: ca.substitute(build(*a), shared, numbers), *[self.settings.n] * count, shape=shape
        )

    def model(self, memory: Memory) -> Plant:
        settings = self.settings
        f, g = self.frozen(self.f, 1, memory), self.frozen(self.g, 1, memory, (settings.n, settings.m))
        return Plant(f, g, states=settings.states, inputs=settings.inputs)
