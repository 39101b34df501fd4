"""Synthetic transitions."""

from dataclasses import fields

import numpy as np

from coachable.envs.transitions import TransitionBatch


def build_batch(rewards, **columns):
    """Return a batch with these `rewards` and `columns`. Every other column is all False."""
    defaults = {field.name: np.zeros(len(rewards), bool) for field in fields(TransitionBatch)}
    return TransitionBatch(**defaults | columns | {"rewards": rewards})
