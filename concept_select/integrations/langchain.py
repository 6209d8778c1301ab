"""The picks in LangChain."""

from typing import Any

from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.messages import convert_to_messages
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate

from concept_select.picks import Picks


class ConceptExampleSelector(BaseExampleSelector):
    """The same picks for every input, as {"text", "label"} examples.

    `FewShotPromptTemplate` formats its examples twice, so it needs `escape_braces=True`.
    `FewShotChatMessagePromptTemplate` formats them once, so it needs False.
    """

    def __init__(self, picks: Picks, *, escape_braces: bool) -> None:
        picks.require_usable("LangChain")
        self.escape_braces = escape_braces
        self.examples = [{"text": each.text.strip(), "label": each.label} for each in picks]

    def add_example(self, example: dict[str, str]) -> None:
        self.examples.append(dict(example))

    def select_examples(self, input_variables: dict[str, str]) -> list[dict[str, Any]]:
        quote = _escaped if self.escape_braces else str
        return [{key: quote(value) for key, value in example.items()} for example in self.examples]


def prompt_template(picks: Picks) -> PromptTemplate:
    """The very prompt that was measured, with a `text` variable."""
    picks.require_usable("LangChain")
    head = picks.format.head(picks.rows).text()
    return PromptTemplate.from_template(_escaped(head) + _query(picks))


def chat_template(picks: Picks) -> ChatPromptTemplate:
    """The same as chat turns."""
    picks.require_usable("LangChain")
    return ChatPromptTemplate([*convert_to_messages(picks.messages("")[:-1]), ("human", _query(picks))])


def _query(picks: Picks) -> str:
    return _escaped(picks.format.context).replace("{{text}}", "{text}").replace("{{options}}", "{options}")


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
