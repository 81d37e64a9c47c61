import dataclasses

from lzreplay.sim import Faults
from tests.manual.pages import Page


def test_every_fault_is_described():
    text = Page.at("docs/reference/simulation.md").text
    assert [field.name for field in dataclasses.fields(Faults) if f"`{field.name}`" not in text] == []
