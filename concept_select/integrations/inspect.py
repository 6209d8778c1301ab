"""The picks in Inspect."""

from pathlib import Path

from inspect_ai.model import ChatMessageAssistant, ChatMessageSystem, ChatMessageUser
from inspect_ai.solver import Generate, Solver, TaskState, solver

from concept_select.picks import Picks

_MESSAGES = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}


@solver
def few_shot(picks: Picks | str | Path) -> Solver:
    """Put the picks, or a saved file of them, before the sample's question, and the question in their format."""
    chosen = picks if isinstance(picks, Picks) else Picks.load(picks)
    chosen.require_usable("Inspect")

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        question = state.user_prompt
        *turns, last = chosen.messages(question.text, [choice.value for choice in state.choices])
        question.text = last["content"]
        at = next(index for index, message in enumerate(state.messages) if message is question)
        state.messages[at:at] = [_MESSAGES[turn["role"]](content=turn["content"]) for turn in turns]
        return state

    return solve
