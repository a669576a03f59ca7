"""The synthetic corpus of `--demo`: seeded and learnable, with names unseen in training.

Training repeats a few noisy questions, so that a few hundred steps overfit. Those of dev and test
have modifiers that training lacks. Models fail on different ones, so an ensemble can gain.
"""

import random
import re
from typing import NamedTuple

from bidaf.data.source_specs import SYNTHETIC_DEV, SYNTHETIC_TEST, SYNTHETIC_TRAIN
from bidaf.data.types import Answer, Question

CORPUS_VERSION = 2  # Part of the cache key. Increment when the generated questions change.


class _SplitSettings(NamedTuple):
    article_count: int
    repeat_count: int = 1  # Of each question.
    wrong_label_probability: float = 0.0
    modifier_probability: float = 0.0  # After each word of a question.


_HELD_OUT_SETTINGS = _SplitSettings(16, modifier_probability=0.5)
_SETTINGS_BY_SPLIT = {
    SYNTHETIC_TRAIN: _SplitSettings(16, repeat_count=5, wrong_label_probability=0.1),
    SYNTHETIC_DEV: _HELD_OUT_SETTINGS,
    SYNTHETIC_TEST: _HELD_OUT_SETTINGS,
}
_PARAGRAPHS_PER_ARTICLE, _FACTS_PER_PARAGRAPH, _QUESTIONS_PER_PARAGRAPH = 6, 3, 5
_UNANSWERABLE_PROBABILITY = 0.35
_ADJECTIVES = ("old", "great", "small", "new", "famous", "ruined", "royal", "northern")
_ADVERBS = ("reportedly", "once", "later", "finally", "first", "then", "also", "really", "perhaps")
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in ("a", "e", "i", "o", "ur")]
_THINGS = ("bridge", "mill", "tower", "canal", "library", "harbour", "mine", "theatre", "chapel")
# Fact template -> slot -> template of the question that the slot answers.
_TEMPLATES = {
    "{person} built the {thing} in {year}.": {
        "person": "Who built the {thing}?",
        "year": "When was the {thing} built?",
    },
    "A fire destroyed the {thing} at {place} in {year}.": {
        "place": "Where did a fire break out?",
        "year": "When did the fire destroy the {thing}?",
    },
    "The {thing} was sold to {person} for {number} crowns.": {
        "person": "Who bought the {thing}?",
        "number": "How many crowns did the {thing} cost?",
    },
    "In {year}, {person} painted the {thing}.": {
        "person": "Who painted the {thing}?",
        "thing": "What did {person} paint?",
    },
    "Some {number} workers came from {place}.": {
        "number": "How many workers came?",
        "place": "Where did the workers come from?",
    },
    "{person} retired to {place}.": {
        "person": "Who retired to {place}?",
        "place": "Where did {person} retire?",
    },
}


def _sample_slots(rng: random.Random) -> dict[str, str]:
    def sample_name(*endings: str) -> str:
        return "".join([*rng.sample(_SYLLABLES, 2), rng.choice(endings)]).capitalize()

    return {
        "person": f"{sample_name('a', 'n')} {sample_name('son', 'ski', 'ez')}",
        "place": sample_name("ville", "burg", "ford"),
        "thing": rng.choice(_THINGS),
        "year": str(rng.randint(1500, 1999)),
        "number": str(rng.randint(2, 900)),
    }


def _insert_modifiers(rng: random.Random, template: str, probability: float) -> str:
    def insert_after(match: re.Match[str]) -> str:
        modifiers = _ADJECTIVES if match[1].lower() in ("a", "the") else _ADVERBS
        return f"{match[0]}{rng.choice(modifiers)} " if rng.random() < probability else match[0]

    return re.sub(r"(\S+) ", insert_after, template)


def _generate_paragraph(rng: random.Random, settings: _SplitSettings, title: str) -> list[Question]:
    """Return the questions of one paragraph, without ids."""

    def fill_question(template: str, slots: dict[str, str]) -> str:
        return _insert_modifiers(rng, template, settings.modifier_probability).format(**slots)

    templates = rng.sample(list(_TEMPLATES), len(_TEMPLATES))
    context = ""
    answerable: list[tuple[str, Answer]] = []
    for template in templates[:_FACTS_PER_PARAGRAPH]:
        slots = _sample_slots(rng)
        for index, part in enumerate(re.split(r"\{(\w+)\}", template + " ")):
            if index % 2 and part in _TEMPLATES[template]:
                text = fill_question(_TEMPLATES[template][part], slots)
                answerable.append((text, Answer(slots[part], len(context))))
            context += slots[part] if index % 2 else part
    answers = [answer for _, answer in answerable]
    questions = []
    for text, answer in rng.sample(answerable, _QUESTIONS_PER_PARAGRAPH):
        gold_answers: tuple[Answer, ...] = (answer,)
        if rng.random() < _UNANSWERABLE_PROBABILITY:
            unrelated_questions = _TEMPLATES[rng.choice(templates[_FACTS_PER_PARAGRAPH:])]
            text = fill_question(rng.choice(list(unrelated_questions.values())), _sample_slots(rng))
            gold_answers = ()
        if rng.random() < settings.wrong_label_probability:
            gold_answers = (rng.choice(answers),)
        questions.append(Question("", text, context.rstrip(), title, gold_answers))
    return questions


def generate_synthetic_split(name: str) -> list[Question]:
    """Return the questions of the split `name`, such as `synthetic/train`."""
    rng, settings = random.Random(name), _SETTINGS_BY_SPLIT[name]
    return [
        question._replace(id=f"{name}-{article}-{paragraph}-{index}")
        for article in range(settings.article_count)
        for paragraph in range(_PARAGRAPHS_PER_ARTICLE)
        for index, question in enumerate(
            _generate_paragraph(rng, settings, f"{name} {article}") * settings.repeat_count
        )
    ]
