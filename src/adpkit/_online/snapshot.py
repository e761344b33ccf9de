"""What a learner knows, as a controller."""

from dataclasses import replace
from functools import partial

from adpkit._control.controller import Controller
from adpkit._control.report import Check, Report
from adpkit._model.bases import as_text
from adpkit._model.plant import Plant
from adpkit._online.law import Law
from adpkit._online.memory import Memory
from adpkit._verify.verdict import judge


class Estimate(Plant):
    """The learner's model, with the others that its data allow."""

    def __init__(self, law: Law, memory: Memory) -> None:
        model = law.model(memory)
        super().__init__(model.f, model.g, states=model.states, inputs=model.inputs)
        self.alternatives = law.alternatives(memory)
        rows = zip(self.states, memory["drift"].T, strict=True)
        self.equations = "\n".join(f"drift of {state} = {as_text(row, law.drift.names)}" for state, row in rows)


def snapshot(law: Law, memory: Memory) -> Controller:
    settings = law.settings
    return Controller(
        problem=settings.problem,
        dt=settings.dt,
        states=settings.states,
        inputs=settings.inputs,
        policy=law.frozen(law.policy, 3, memory),
        critic=law.frozen(law.critic, 2, memory, ()),
        plant=Estimate(law, memory),
        method=law.name,
        equations=(f"V = {as_text(memory['critic'], law.value.names)}",),
        notes=(f"Learned online in {int(memory['steps'])} steps, and checked on the model learned with it.",),
        verdict=partial(_verdict, law.data_check(memory)),
    )


def _verdict(data: Check, controller: Controller) -> Report:
    """A model that the data do not pin down proves nothing, so it is not run."""
    if not data.passed:
        return Report([data])
    assert controller.plant is not None
    report = judge(controller, controller.plant)
    return replace(report, checks=[data, *report.checks])
