"""Draws the README's 40 questions from BANKING77: `python scripts/draw_questions.py banking77-test.csv`."""

import csv
import random
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
# Each is also a part of its intents' names. A plain sample of 40 would hold about one question on each.
TOPICS = ("refund", "exchange rate")


def main():
    with open(sys.argv[1], encoding="utf-8", newline="") as file:
        rows = [(" ".join(row["text"].split()), row["category"]) for row in csv.DictReader(file)]
    chance, drawn = random.Random(0), []
    for topic in TOPICS:
        about = [row for row in rows if topic in row[1].lower().replace("_", " ")]
        for says_so in (True, False):  # So that a search for the words finds only half.
            drawn += chance.sample([row for row in about if (topic in row[0].lower()) == says_so], 4)
        rows = [row for row in rows if row not in about]
    drawn += chance.sample(rows, 24)
    chance.shuffle(drawn)
    for name, column in zip(("questions.txt", "intents.txt"), zip(*drawn, strict=True), strict=True):
        (EXAMPLES / name).write_text("\n".join(column) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
