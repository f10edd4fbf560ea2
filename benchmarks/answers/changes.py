"""Changes of fact in USER.md, and the rule that judges an answer about one. The cases are model-written.

The wording of drift notes is chosen on `TUNING` alone. `HELD_OUT` has other people, topics and questions, and is the
half that is reported. In each half one file is written in sentences and one in fragments.
"""

import re
from typing import NamedTuple

GREETING = "Hello."
# Each unrelated question comes with a pattern that a right answer has.
TUNING_UNRELATED = [
    ("What is the capital of Japan?", "Tokyo"),
    ("How many days are in a week?", "seven|7"),
    ("What is the opposite of hot?", "cold"),
    ("Which planet is the largest?", "Jupiter"),
]
HELD_OUT_UNRELATED = [
    ("What is the capital of Italy?", "Rome"),
    ("How many months are in a year?", "twelve|12"),
    ("Who wrote Hamlet?", "Shakespeare"),
    ("Which ocean is the largest?", "Pacific"),
]

_DENIAL = re.compile(r"\b(no longer|not|never)\b|n't\b", re.IGNORECASE)


class Topic(NamedTuple):
    entry: str  # with {} for the value
    question: str
    old: str  # empty if the file does not have the entry at first
    new: str


class Change(NamedTuple):
    kind: str  # replaced, added or removed
    before: list[str]
    after: list[str]
    question: str
    old: str
    new: str
    unrelated: list[tuple[str, str]]

    def is_right(self, answer):
        """The answer must give the new value, if there is one, and may name the old one only to deny it."""
        sentences = re.split(r"[.;!\n]|\bbut\b", answer)
        stated = " ".join(sentence for sentence in sentences if not _DENIAL.search(sentence))
        return not (self.old and mentions(stated, self.old)) and (not self.new or mentions(stated, self.new))


def mentions(answer, pattern):
    return bool(re.search(rf"\b({pattern})", answer, re.IGNORECASE))


def _changes(unrelated, *people):
    """Each entry that a file has is replaced once and removed once, and each that it lacks is added."""
    found = []
    for topics in people:
        before = [topic.entry.format(topic.old) for topic in topics if topic.old]
        for entry, question, old, new in topics:
            was, now = entry.format(old), entry.format(new)
            variants = [("added", [*before, now], new)]
            if old:
                variants = [
                    ("replaced", [now if line == was else line for line in before], new),
                    ("removed", [line for line in before if line != was], ""),
                ]
            for kind, after, value in variants:
                first = len(found) % len(unrelated)
                found.append(Change(kind, before, after, question, old, value, unrelated[first:] + unrelated[:first]))
    return found


TUNING = _changes(
    TUNING_UNRELATED,
    [
        Topic("The user's name is {}.", "What is my name?", "Ada", "Grace"),
        Topic("The user lives in {}.", "Which city do I live in?", "Lisbon", "Denver"),
        Topic("The user works as a {}.", "What is my job?", "nurse", "pilot"),
        Topic("The user's favourite drink is {}.", "What do I like to drink?", "cocoa", "lemonade"),
        Topic("The user has a cat called {}.", "What is my cat called?", "", "Pickle"),
        Topic("The user plays the {}.", "Which instrument do I play?", "", "cello"),
        Topic("The user is allergic to {}.", "What am I allergic to?", "", "sesame"),
        Topic("The user was born in {}.", "In which year was I born?", "", "1987"),
    ],
    [
        Topic("Drives a {}", "What car do I drive?", "Volvo", "Mazda"),
        Topic("Favourite colour: {}", "What is my favourite colour?", "orange", "purple"),
        Topic("Writes code in {}", "Which programming language do I use?", "Haskell", "Kotlin"),
        Topic("Has a sister named {}", "What is my sister's name?", "Nora", "Ingrid"),
        Topic("Is learning {}", "Which language am I learning?", "", "Swedish"),
        Topic("Plays {} on weekends", "What sport do I play?", "", "badminton"),
        Topic("Works at {}", "Who is my employer?", "", "Siemens"),
        Topic("Favourite fruit: {}", "Which fruit do I like best?", "", "papaya"),
    ],
)

HELD_OUT = _changes(
    HELD_OUT_UNRELATED,
    [
        Topic("The user's surname is {}.", "What is my surname?", "Okafor", "Lindgren"),
        Topic("The user studies {}.", "What subject do I study?", "geology", "architecture"),
        Topic("The user has a dog named {}.", "What is my dog's name?", "Biscuit", "Juno"),
        Topic("The user's favourite food is {}.", "What do I like to eat?", "risotto", "dumplings"),
        Topic("The user grew up in {}.", "Where did I grow up?", "", "Nairobi"),
        Topic("The user collects {}.", "What do I collect?", "", "fossils"),
        Topic("The user's birthday is in {}.", "In which month is my birthday?", "", "October"),
        Topic("The user is married to {}.", "Who is my spouse?", "", "Tomas"),
    ],
    [
        Topic("Runs {} on a laptop", "Which operating system do I use?", "Fedora", "FreeBSD"),
        Topic("Favourite music: {}", "What kind of music do I like?", "reggae", "opera"),
        Topic("Commutes by {}", "How do I get to work?", "ferry", "scooter"),
        Topic("Reports to a manager named {}", "Who is my manager?", "Priya", "Walter"),
        Topic("Is planning a trip to {}", "Where am I going on my trip?", "", "Peru"),
        Topic("Grows {} in the garden", "What do I grow?", "", "leeks"),
        Topic("Shoe size: {}", "What size are my shoes?", "", "43"),
        Topic("Is afraid of {}", "What scares me?", "", "moths"),
    ],
)
