"""Draws the README's 40 questions from BANKING77: `python scripts/draw_questions.py banking77-test.csv`."""

import csv
import random
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
# By a word in the intent's name. A plain sample of 40 would hold about one question of each kind.
DRAWN = {"refund": 8, "exchange_rate": 8, "": 24}


def main():
    with open(sys.argv[1], encoding="utf-8", newline="") as file:
        rows = [(" ".join(row["text"].split()), row["category"]) for row in csv.DictReader(file)]
    chance, drawn = random.Random(0), []
    for word, count in DRAWN.items():
        drawn += chance.sample([row for row in rows if word in row[1].lower()], count)
        rows = [row for row in rows if word not in row[1].lower()]
    chance.shuffle(drawn)
    for name, column in zip(("questions.txt", "intents.txt"), zip(*drawn, strict=True), strict=True):
        (EXAMPLES / name).write_text("\n".join(column) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
