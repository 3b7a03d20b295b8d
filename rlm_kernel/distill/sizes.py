"""How many records `distill=` is sure to pay for. It needs no scikit-learn to tell."""

FIRST = 300  # Random records that the classifier first learns from.


def tested_for(target: float) -> int:
    """How many records test the classifier: enough to have 35 mistakes in them, were it only just good enough."""
    return round(35 / (1 - target))


def least_paid(target: float) -> int:
    return FIRST + tested_for(target)
