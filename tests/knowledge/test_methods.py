import subprocess
import sys


def test_only_the_selected_method_is_imported():
    script = (
        "import sys; from coachable.knowledge.methods import get_method; "
        "get_method('value'); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "coachable.knowledge.value" in modules
    assert "coachable.knowledge.model" not in modules
    assert "coachable.knowledge.relational" not in modules
