"""Prompts for a live benchmark: a user's file, or our own small set."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from adaptive.jsonlines import read_lines

Messages = list[dict[str, Any]]

BUILT_IN = [
    "A bakery makes 48 rolls an hour and sells them in bags of 6. How many bags in 7 hours? Show each step.",
    "Write a Python function that returns the second largest number in a list, with a docstring and three examples.",
    "Explain to a new colleague why caching makes programs faster, and when it does not.",
    "A train covers 210 km in 3 hours, then 90 km in 2 hours. What is its mean speed? Show each step.",
    "Write a Python class for a bank account with deposit, withdraw and balance methods.",
    "Draft a polite email that asks a landlord to repair a leaking tap.",
    "Priya saves $15 a week and already has $40. When can she buy a $205 bicycle? Show each step.",
    "Write a SQL query that lists each customer with the total of their orders, and explain it.",
    "Describe the water cycle for a ten-year-old.",
    "A rectangle is 3 times as long as it is wide, and its perimeter is 64 cm. Find its area. Show each step.",
    "Write a Python function that checks whether a string of brackets is balanced.",
    "List five ways to sleep better, with a sentence on why each works.",
    "A shop takes 20% off an $85 coat, then adds 10% tax. What does the coat cost? Show each step.",
    "Write a JavaScript function that counts how often each word occurs in a text.",
    "Tell a short story about a lighthouse keeper who finds a message in a bottle.",
    "Compare renting and buying a home: give three points for each.",
]


class Prompt(BaseModel):
    """Other keys are ignored."""

    prompt: Annotated[str, Field(min_length=1)] | None = None
    messages: Annotated[Messages, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError('give either "prompt" or "messages"')
        return self


def load_prompts(paths: list[Path]) -> list[Messages]:
    prompts = [prompt for path in paths for _, prompt in read_lines(path, Prompt)] or [
        Prompt(prompt=t) for t in BUILT_IN
    ]
    return [prompt.messages or [{"role": "user", "content": prompt.prompt}] for prompt in prompts]
