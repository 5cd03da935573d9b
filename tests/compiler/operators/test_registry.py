import subprocess
import sys

ASK_TWICE = """
import sys
from tensorkiln.operators import registry

asked = [(*key, opset) for key in registry._COMMON for opset in range(registry._OPERATORS[key][0].since, 99)]
early = [registry.find_operator(*question) for question in asked]
assert asked and "tensorkiln.operators.all_families" not in sys.modules
assert registry.schema_of("com.microsoft", "FastGelu", 1) and registry.find_operator("", "LSTM", 22)
print(*{question[1] for question, found in zip(asked, early) if registry.find_operator(*question) is not found})
"""


def test_the_rarer_families_come_on_demand_and_change_no_answer_given_without_them():
    assert subprocess.check_output([sys.executable, "-c", ASK_TWICE], text=True).split() == []
