"""A spam filter from a file with one message on each line: a label, a tab, and the text."""

import sys
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import jaxconvex as jc


def read(path: str | Path) -> tuple[list[str], list[str]]:
    texts, labels = [], []
    for number, line in enumerate(Path(path).read_text("utf-8-sig").split("\n"), 1):
        label, tab, text = line.partition("\t")
        if tab:
            texts.append(text)
            labels.append(label.strip().lower())
        elif line.strip():
            raise ValueError(f"line {number} of {path} has no tab between its label and its text")
    return texts, labels


def main(path: str | Path, held_out: float = 0.25) -> float:
    texts, labels = read(path)
    train, test, y, answers = train_test_split(texts, labels, test_size=held_out, random_state=0)
    words, classifier = TfidfVectorizer(), jc.estimators.Classifier()
    accuracy = make_pipeline(words, classifier).fit(train, y).score(test, answers)
    telling = words.get_feature_names_out()[classifier.coef_[-1].argsort()[::-1][:10]]
    print(f"held-out accuracy {accuracy:.4f}, optimality gap {classifier.optimality_gap_:.1g}")
    print(f"words that point to {classifier.classes_[-1]}:", *telling)
    return accuracy


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(f"usage: python {sys.argv[0]} FILE")
