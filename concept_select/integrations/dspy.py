"""The picks in DSPy."""

from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

import concept_select as cs


class ConceptSelect(Teleprompter):
    """Sets the demos of every predictor that maps `input_field` to `output_field`.

    Give it picks, or give `compile` a trainset to pick from; the other keywords then go to `select`.
    The fields can be left out where the program's predictors have only one input and one last output.
    """

    def __init__(
        self,
        picks: cs.Picks | None = None,
        *,
        input_field: str | None = None,
        output_field: str | None = None,
        **options: Any,
    ) -> None:
        self.picks, self.input_field, self.output_field, self.options = picks, input_field, output_field, options

    def compile(self, student: Any, *, trainset: list[Any] | None = None, **_: Any) -> Any:
        program = student.deepcopy()
        pairs = [
            (predictor, source, target)
            for predictor in program.predictors()
            for source in predictor.signature.input_fields
            for target in [self.output_field or list(predictor.signature.output_fields)[-1]]
            if self.input_field in (None, source) and target in predictor.signature.output_fields
        ]
        if len(fields := {(source, target) for _, source, target in pairs}) != 1:
            signatures = "; ".join(predictor.signature.signature for predictor in program.predictors())
            raise cs.InputError(f"No demonstration was placed. Name input_field and output_field from: {signatures}.")
        ((source, target),) = fields
        if self.picks is None and not trainset:
            raise cs.InputError("There is nothing to pick from. Give ConceptSelect picks, or `compile` a trainset.")
        picks = (
            self.picks
            if self.picks is not None
            else cs.select([(each[source], each[target]) for each in trainset or ()], **self.options)
        )
        picks.require_usable("DSPy")
        for predictor, _source, _target in pairs:
            predictor.demos = [
                dspy.Example(**{source: each.text, target: each.label}).with_inputs(source) for each in picks
            ]
        program._compiled = True
        return program
