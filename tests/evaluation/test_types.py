import os
from pathlib import Path

import pytest

SCRIPT = """
import vbdecide as vb

fit = vb.fit(vb.models.gaussian([0.0], [[1.0]]))
report = vb.evaluate(fit, vb.Decision(vb.losses.Squared()))
reveal_type(fit)
reveal_type(report)
reveal_type(report.regret)
reveal_type(report.reference["draws"])
"""


def test_a_type_checker_sees_real_types_in_a_users_script(tmp_path):
    api = pytest.importorskip("mypy.api")
    script, settings = tmp_path / "script.py", tmp_path / "mypy.ini"
    script.write_text(SCRIPT)
    settings.write_text(f"[mypy]\nmypy_path = {Path(__file__).resolve().parents[2]}\nfollow_imports = silent\n")
    # Leaving out other libraries' types saves most of the time, and none of these four rests on them.
    output, _, status = api.run(
        [str(script), f"--config-file={settings}", "--no-site-packages", f"--cache-dir={os.devnull}"]
    )
    revealed = [line.rstrip('"').replace('"', ".").rpartition(".")[2] for line in output.splitlines()[:-1]]
    assert (revealed, status) == (["Approximation", "Report", "Estimate", "int"], 0), output
