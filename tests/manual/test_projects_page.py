from lzreplay import load_project
from tests.manual.pages import Page


def test_the_config_loads(tmp_path, monkeypatch):
    (config,) = Page.at("docs/reference/projects.md").blocks("toml")
    (tmp_path / "pyproject.toml").write_text(config)
    monkeypatch.setenv("SHOP_DATABASE_URL", "postgresql://127.0.0.1/shop")
    project = load_project(tmp_path)
    assert list(project.tables) == ["shop", "rules", "relay"]
    assert project.actions("shop") == ["verify", "compare"]
    assert project.check("shop").source == "postgresql://127.0.0.1/shop"
    assert [project.actions(name) for name in ("rules", "relay")] == [["corpus"], ["sim"]]
