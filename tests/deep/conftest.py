import importlib.util

import pytest


class _SkippedModule(pytest.File):
    def collect(self):
        pytest.skip("needs the extra `deep`: run `make test-all`")


def pytest_pycollect_makemodule(module_path, parent):
    if importlib.util.find_spec("stable_baselines3") is None:
        return _SkippedModule.from_parent(parent, path=module_path)
    return None


@pytest.fixture(autouse=True)
def _use_one_thread():
    importlib.import_module("torch").set_num_threads(1)
