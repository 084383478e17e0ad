"""The first words of a user's turn. The target model writes the rest, so no data set is needed."""

import random
from dataclasses import dataclass

RARE_WORD_SHARE = 0.5

_words = str.split

NAMES = _words("""
    Ava Ben Carla Dan Emily Frank Grace Henry Isabel Jack Kate Liam Maria Nick Olivia Paul Rachel Sam Tina Tom John
    Mary James Sarah Mike Lisa Mark Anna David Amy
""")
THINGS = _words("""
    apples books cookies marbles pencils tickets shirts cups chairs boxes oranges cakes cards toys flowers bottles
    stickers pizzas candles plants pages fish stamps bags
""")
PLACES = _words("""
    store school farm bakery factory restaurant company library class club train team
""")
VERBS = _words("""
    count find get is sum sort remove max min check make filter merge reverse split parse has next longest largest
    unique even odd add convert
""")
NOUNS = _words("""
    words numbers digits primes vowels string list pairs items values letters factors prefix substring elements
    palindrome sequence brackets average range duplicates matrix length
""")
ARGUMENTS = """n: int|s: str|numbers: List[int]|text: str|a: int, b: int|words: List[str]|values: List[float]|lst|s|n
|x, y|arr, k|items: list|text: str, pattern: str""".replace("\n", "").split("|")
TOPICS = """history,physics,biology,chemistry,economics,philosophy,travel,cooking,music,art,climate change,health,
education,business,machine learning,politics,sports,space,psychology,law,literature,film,technology,marketing,
friendship,probability,geometry,engineering,ethics,the internet,energy,ancient Rome,finance,medicine,a small town,
the ocean,a job interview,social media,family,agriculture""".replace("\n", "").split(",")

WORD_PROBLEMS = [
    "{name} has {n} {things}.",
    "{name} buys {n} {things} for ${m} each and",
    "{name} earns ${n} per hour.",
    "A {place} sells {n} {things} every day.",
    "There are {n} {things} in a {place}. {m}0% of",
    "{name} has twice as many {things} as {other}.",
    "{name} drives {n} miles in {m} hours.",
    "Every week, {name} spends {m} hours",
    "{name} is {m} years older than {other}.",
    "A {place} has {n}",
    "{name} and {other}",
    "It takes {name} {n} minutes to",
]
FACTS = [
    "{name} works at a {place} that has {k} {things}. ",
    "{name} uses {k} {things} a day, and gives a third of the rest to {other}. ",
    "The {things} cost ${k} each. ",
    "Last month {other} sold {k} more {things} than {name}. ",
    "{name} needs {k} {things} for the {place}. ",
]
ASKING_FOR_STEPS = [
    "",
    " Think step by step.",
    "\nShow your reasoning, then give the final answer.",
    "\nReason step by step and box the answer.",
    "\nPlease work step by step, and give your final answer in \\boxed{}.",
]
ASKING_FOR_CODE = [
    "Complete this function:",
    "Implement the following Python function so that the examples pass:",
    "Solve this problem in Python and test your solution:",
    "Write the code for the following function:",
    "Write a solution to this problem, and check that it passes its tests:",
]
REQUESTS = [
    "",
    "Write a",
    "What",
    "How",
    "Can you",
    "I need",
    "Imagine you are",
    "Pretend to be",
    "Given the following",
    "Explain how {topic}",
    "Write a short story about {topic}",
    "Write an email about {topic}",
    "What are the main ideas in {topic}",
    "Describe",
    "Compare",
    "I have a question about {topic}.",
    "Give me a list of",
    "Write a blog post on {topic}",
    "Discuss the role of {topic} in",
    "Suggest",
    "Rewrite this paragraph about {topic}:",
    "Summarize this text on {topic}:",
    "As an expert in {topic},",
    "Write a Python function that",
    "Write a program to",
    "Solve the equation",
    "Find the",
    "If",
    "Why",
]


@dataclass(frozen=True)
class Opening:
    """A turn begins with `start`, goes on freely until `stop` is written, and ends with `end`."""

    start: str
    stop: str | None = None
    end: str = ""


def draw_opening(rng: random.Random, rare_words: list[str]) -> Opening:
    """An arithmetic word problem, a function to complete, or a general request."""

    def pick(common: list[str]) -> str:
        # A word that can't be guessed teaches the draft to copy from the prompt.
        return rng.choice(rare_words if rng.random() < RARE_WORD_SHARE else common)

    name, other = pick(NAMES).capitalize(), pick(NAMES).capitalize()
    words = {
        "name": name,
        "other": other,
        "things": pick(THINGS),
        "place": pick(PLACES),
        "topic": pick(TOPICS),
        "n": rng.choice([rng.randint(2, 30), 5 * rng.randint(2, 40)]),
        "m": rng.randint(2, 9),
    }
    kind = rng.random()
    if kind < 0.3:
        facts = "".join(fact.format(**words, k=rng.randint(2, 60)) for fact in rng.sample(FACTS, rng.randint(0, 2)))
        return Opening(facts + rng.choice(WORD_PROBLEMS).format(**words), "?", rng.choice(ASKING_FOR_STEPS))
    if kind < 0.6:
        arguments = rng.choice(ARGUMENTS)
        imports = "from typing import List\n\n\n" if "List" in arguments else ""
        signature = f"def {pick(VERBS)}_{pick(NOUNS)}({arguments}):"
        return Opening(f'{rng.choice(ASKING_FOR_CODE)}\n```python\n{imports}{signature}\n    """', '"""', "\n```")
    return Opening(rng.choice(REQUESTS).format(**words))
