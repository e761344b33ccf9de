"""The worlds of one verdict. They share compiled code, which costs far more than the runs themselves."""

from collections.abc import Hashable
from functools import partial

import casadi as ca

from adpkit._control.controller import Controller
from adpkit._control.loop import LoopGraph, Stepper
from adpkit._control.runs import Runnable, World
from adpkit._identify.model import Model
from adpkit._identify.plant import model_of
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

    def routine(self, world: World, model: Model, columns: int) -> Routine:
        """Every model of one form has the same code, unless it is charged a cost, which rests on its own numbers."""
        if (key := (model.form, world.charged and id(model))) not in self._families:
            numbers = ca.SX.sym("number", len(model.numbers))
            equations = world.equations(partial(model.parts, numbers=numbers))
            self._families[key] = KernelFamily(*equations, numbers, world.plant.n)
        return self._families[key].routine(columns, model.numbers, model.matrix)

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
        if (model := model_of(self.plant)) is None:
            return super().handle(columns)
        if columns not in self._routines:
            self._routines[columns] = self._worlds.routine(self, model, columns)
        return self._routines[columns].handle

    def stepper(self, runnable: Runnable, columns: int) -> Stepper:
        if self.is_still and isinstance(runnable, Controller):
            return self._worlds.on_target(runnable.loop).stepper(columns)
        return super().stepper(runnable, columns)
