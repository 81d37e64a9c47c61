import pytest

from tests.manual.pages import Page, copy_example


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install entry points as pip would, for the commands that the test starts in `tmp_path`."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    copy_example("driver", tmp_path)
    Page.at("docs/reference/adapters.md").write_files(tmp_path)

    def install(**points):
        info = tmp_path / "more_adapters-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: more-adapters\nVersion: 1.0\n")
        lines = [f"{name} = {target}" for name, target in points.items()]
        (info / "entry_points.txt").write_text("\n".join(["[lzreplay.adapters]", *lines]))

    return install
