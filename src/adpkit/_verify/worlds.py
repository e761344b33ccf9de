"""The worlds of one verdict. They share compiled code, which costs far more than the runs themselves."""

from collections.abc import Hashable

import casadi as ca

from adpkit._control.controller import Controller
from adpkit._control.loop import LoopGraph, Stepper
from adpkit._control.runs import Runnable, World
from adpkit._identify.plant import Alternative
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._native.family import KernelFamily
from adpkit._native.function import Function
from adpkit._native.kernel import Routine


class Worlds:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._families: dict[Hashable, KernelFamily] = {}
        self._loops: dict[Function, LoopGraph] = {}

    def of(self, plant: Plant, charged: bool) -> World:
        return _SharingWorld(self, plant, charged)

    def family(self, world: World, plant: Alternative) -> KernelFamily:
        """The code for every alternative of this one's form."""
        model = plant.model
        if (form := model.form) not in self._families:
            numbers = ca.SX.sym("number", len(model.numbers))

            def rate(x: ca.SX, u: ca.SX) -> ca.SX:
                f, g = model.expressions(x, numbers)
                return f + g @ u

            self._families[form] = KernelFamily(*world.equations(rate), numbers)
        return self._families[form]

    def on_target(self, loop: LoopGraph) -> LoopGraph:
        """The same loop with the fixed target written in, so that its steady input is worked out once."""
        if loop.step not in self._loops:
            target = ca.SX(self.problem.target)

            def step(memory: ca.SX, y: ca.SX, *unused: ca.SX) -> ca.SX:
                return loop.step(memory, y, target, 0 * target, ca.SX([1, 0]))

            self._loops[loop.step] = LoopGraph(Function.of(step, *loop.step.sizes), loop.memory)
        return self._loops[loop.step]


class _SharingWorld(World):
    def __init__(self, worlds: Worlds, plant: Plant, charged: bool) -> None:
        super().__init__(plant, worlds.problem, moving=not worlds.problem.is_fixed, charged=charged)
        self._worlds = worlds
        self._routines: dict[int, Routine] = {}

    def handle(self, columns: int) -> int:
        if self.charged or not isinstance(self.plant, Alternative):
            return super().handle(columns)
        if columns not in self._routines:
            self._routines[columns] = self._worlds.family(self, self.plant).routine(columns, self.plant.model.numbers)
        return self._routines[columns].handle

    def stepper(self, runnable: Runnable, columns: int) -> Stepper:
        if self.is_still and isinstance(runnable, Controller):
            return self._worlds.on_target(runnable.loop).stepper(columns)
        return super().stepper(runnable, columns)
