import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


def run_onnx(path, states, masks=None):
    onnx.checker.check_model(path, full_check=True)
    with np.errstate(all="ignore"):
        inputs = {"features": np.asarray(states, np.float64)}
        inputs |= {} if masks is None else {"action_mask": masks}
        return ReferenceEvaluator(str(path)).run(["action"], inputs)[0]


def sample_masks(state_count, action_count):
    """Action 0 is always allowed, and most others are."""
    masks = np.random.default_rng(0).random((state_count, action_count)) < 0.8
    masks[:, 0] = True
    return masks
