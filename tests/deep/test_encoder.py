import numpy as np
import torch
from gymnasium import spaces

from coachable import Schema
from coachable.deep.learners.encoder import Encoder
from coachable.learning.registry import LearnerSpec
from coachable.storage.migrations import migrate_snapshot


def encode_categories(categories, category_count, one_hot_size):
    names = [f"x{index}" for index in range(len(categories))]
    schema = Schema(names, ["a"], low=0, high=category_count - 1, categorical=True)
    encoder = Encoder(spaces.Box(0, 1, (len(names),)), schema, one_hot_size)
    return encoder(torch.tensor([categories], dtype=torch.float32))[0, len(names) :].numpy()


def test_each_category_has_its_own_input_below_the_limit():
    assert encode_categories([2, 0], 3, 2048).tolist() == [0, 0, 1, 1, 0, 0]


def test_features_share_inputs_above_the_limit():
    code = encode_categories([255] * 100, 256, 2048)
    assert (len(code), code.sum(), np.count_nonzero(code)) == (2048, 100, 100)


def test_format_1_settings_keep_an_input_for_every_category():
    stored = migrate_snapshot({"settings": {"net_arch": [8]}}, version=1)["settings"]
    one_hot_size = LearnerSpec.from_name("ppo", stored).settings.one_hot_size
    assert len(encode_categories([0] * 100, 256, one_hot_size)) == 100 * 256
