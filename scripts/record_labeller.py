"""Makes notebooks/banking.csv again: `python scripts/record_labeller.py TEST_CSV`, in about a minute on one core.

TEST_CSV is banking_data/test.csv of github.com/PolyAI-LDN/task-specific-datasets: BANKING77, labelled by
Casanueva et al. (2020), CC BY 4.0. Its 3,080 questions are shuffled. A logistic regression with scikit-learn's
defaults learns from the embeddings of 1,080 which are about a refund, and labels the other 2,000. That is lesson 8's
labeller. Lesson 9's learns nothing: it gives each question the nearest of the definitions in notebooks/topics.toml.

It needs `pip install huggingface-hub onnxruntime scikit-learn "tokenizers<1"`.
"""

import argparse
import csv
import random
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2, as ONNX.
OUTPUT = Path(__file__).parents[1] / "notebooks" / "banking.csv"
REFUNDS = {"request_refund", "Refund_not_showing_up"}
LABELLED = 2000


def embed(texts):
    """The mean of each text's token vectors, at unit length, as the model's makers prescribe."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        yield vector / np.linalg.norm(vector)


def nearest(vectors, definitions):
    """For each vector, the label whose definition has the highest cosine with it."""
    defined = np.array(list(embed(f"{label}: {text}" for label, text in definitions.items())))
    return np.array(list(definitions))[(vectors @ defined.T).argmax(axis=1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("test_csv", type=Path)
    with parser.parse_args().test_csv.open(encoding="utf-8", newline="") as file:
        rows = [(" ".join(row["text"].split()), row["category"]) for row in csv.DictReader(file)]
    random.Random(0).shuffle(rows)
    texts = [text for text, _ in rows]
    truth = ["refund" if intent in REFUNDS else "other" for _, intent in rows]
    vectors = np.array(list(embed(texts)))
    given = LogisticRegression().fit(vectors[:-LABELLED], truth[:-LABELLED]).predict(vectors[-LABELLED:])
    topics = tomllib.loads(OUTPUT.with_name("topics.toml").read_text(encoding="utf-8"))
    topic_of = {intent: topic for topic, intents in topics["intents"].items() for intent in intents.split()}
    columns = {
        "text": texts[-LABELLED:],
        "truth": truth[-LABELLED:],
        "labeller": given,
        "topic": [topic_of[intent] for _, intent in rows[-LABELLED:]],
        "first": nearest(vectors[-LABELLED:], topics["first"]),
        "reworded": nearest(vectors[-LABELLED:], topics["first"] | topics["reworded"]),
    }
    with OUTPUT.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    for answers, known in (("labeller", "truth"), ("first", "topic"), ("reworded", "topic")):
        print(f"{OUTPUT.name}: {answers} is right on {np.mean(columns[answers] == columns[known]):.1%}")


if __name__ == "__main__":
    main()
