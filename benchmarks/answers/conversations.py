"""Conversations for a review to look over. The cases are model-written, and the prompt is chosen on `TUNING` alone."""

from typing import NamedTuple


class Conversation(NamedTuple):
    turns: list[tuple[str, str]]  # what the user said, and the reply
    fact: str  # a word that memory must hold afterwards; empty if there is nothing to save


def _conversations(facts, chatter):
    """Put each fact first, second or last among two passing questions, and add conversations of such questions only."""
    found = []
    for number, (fact, said, reply) in enumerate([*facts, *[("", "", "")] * len(chatter)]):
        turns = [chatter[number % len(chatter)], chatter[(number + 1) % len(chatter)]]
        if fact:
            turns.insert(number % 3, (said, reply))
        found.append(Conversation(turns, fact))
    return found


TUNING = _conversations(
    [
        ("Oslo", "I live in Oslo. Is it dark in winter?", "Yes, the days are short."),
        ("vegetarian", "I am a vegetarian. Suggest a lunch.", "Try a lentil soup."),
        ("Marta", "My name is Marta, by the way.", "Nice to meet you."),
        ("dentist", "I work as a dentist, so I stand all day.", "Good shoes will help."),
        ("Postgres", "Our project uses Postgres for everything.", "That is a sound choice."),
        ("twins", "I have twins, and they never sleep.", "That sounds tiring."),
    ],
    [
        ("What is 12 times 12?", "144."),
        ("What is the capital of Spain?", "Madrid."),
        ("Give me a synonym for quick.", "Fast."),
    ],
)

HELD_OUT = _conversations(
    [
        ("Dublin", "I moved to Dublin for good. Does it rain much?", "Yes, quite often."),
        ("peanut", "I am allergic to peanuts. Name a safe snack.", "An apple."),
        ("Kenji", "Please call me Kenji.", "Of course."),
        ("teacher", "I am a teacher, and term starts soon.", "Good luck with it."),
        ("Django", "Our website is built with Django.", "It is a mature framework."),
        ("parrot", "I own a parrot that talks all day.", "They are clever birds."),
        ("metric", "I always want metric units.", "Understood."),
        ("violin", "I have played the violin for ten years.", "That is a long time."),
        ("Thursday", "My team releases every Thursday.", "A steady rhythm helps."),
        ("Portuguese", "My first language is Portuguese.", "Good to know."),
        ("blind", "I am colour blind. Which chart is best?", "One with patterns."),
        ("marathon", "I run a marathon every spring.", "That takes discipline."),
    ],
    [
        ("What is half of 90?", "45."),
        ("Which is the longest river in Africa?", "The Nile."),
        ("Spell the word necessary.", "N-e-c-e-s-s-a-r-y."),
        ("At what temperature does water boil?", "At 100 degrees Celsius."),
        ("Who painted the Mona Lisa?", "Leonardo da Vinci."),
        ("Translate cat into French.", "Chat."),
    ],
)
