import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pytest

import crossward
from databases import PROGRAMS, Database, running_postgresql, typed_tables, url_at
from formats import write_format
from helpers import ROOT, cohort, fenced, file_named_in, free_port, invoke
from serving import serving


@pytest.mark.slow
@pytest.mark.skipif(not PROGRAMS, reason="PostgreSQL is not installed")
def test_from_a_database_to_a_monitored_service(monkeypatch, capsys, tmp_path):
    page = (ROOT / "docs" / "deployment.md").read_text().replace("8000", str(free_port()))
    with ExitStack() as stack:
        monkeypatch.setenv(
            "WAREHOUSE_URL", url_at(port := stack.enter_context(running_postgresql()))
        )
        for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
            if language == "python":
                exec(block, {})
            elif language == "yaml":
                Path(file_named_in(block)).write_text(block)
            for words in map(shlex.split, block.splitlines() if language == "sh" else ()):
                if words[1] == "serve":
                    stack.enter_context(serving(*words[2:]))
                else:
                    assert invoke(*words[1:])
        assert capsys.readouterr().out.startswith("scored 0.")
        assert all(Path(name, "report.html").exists() for name in ("feed", "outcomes"))

        write_format("omop", *cohort(), folder := tmp_path / "omop")
        omop = Database("postgresql", folder, port).load(typed_tables(folder))
        omop.run(f"ALTER SCHEMA {omop.schema} RENAME TO cdm")
        for block in fenced(ROOT / "docs" / "databases.md", "yaml"):
            Path("other.yaml").write_text(block)
            assert crossward.check("other.yaml").sites["outcomes"].sum() > 20
