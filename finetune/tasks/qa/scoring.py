"""Exact match and F1 as SQuAD's script has them (Rajpurkar et al. 2018), and a baseline that needs no model."""

import re
import string
from collections import Counter

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_LONGEST_GUESS = 4  # words


def words(answer: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split()


def merits(answer: str, accepted: list[str]) -> tuple[float, float]:
    """The exact match and F1 against the best of those that are accepted. If none is, only no answer is right."""
    own, rights = words(answer), list(filter(None, map(words, accepted))) or [[]]
    shared = [(Counter(own) & Counter(right)).total() for right in rights]
    f1 = (
        2 * count / (len(own) + len(right)) if own or right else 1 for count, right in zip(shared, rights, strict=True)
    )
    return float(own in rights), max(f1)


def by_word_overlap(question: str, context: str) -> tuple[int, int, float]:
    """In the sentence with most of the question's words, a run of other words, with names and numbers first.

    Its score is the share of the question's words that the sentence has.
    """
    asked = set(re.findall(r"\w+", question.lower()))
    sentences = re.finditer(r"(?s).+?(?:[.!?](?=\s)|$)", context)
    shared, sentence = max(
        ((len(asked & set(re.findall(r"\w+", one[0].lower()))), one) for one in sentences), key=lambda pair: pair[0]
    )
    runs: list[list[re.Match[str]]] = [[]]
    for word in re.finditer(r"\w+|[^\w\s]", sentence[0]):
        if word[0].lower() in asked or not word[0].isalnum():
            runs.append([])
        else:
            runs[-1].append(word)
    parts = [run[at : at + _LONGEST_GUESS] for run in runs for at in range(len(run))]
    if not (
        best := max(parts, key=lambda part: (sum(not word[0].islower() for word in part), len(part)), default=None)
    ):
        return 0, 0, 0.0
    return sentence.start() + best[0].start(), sentence.start() + best[-1].end(), shared / (len(asked) + 1)
