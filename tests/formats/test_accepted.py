"""The record that a config which others can write to was accepted, as each format stored it."""

from pathlib import Path

from codemode.config.find import ConfigFinder
from codemode.system import paths
from support.system import let_others_write


def test_an_accepted_config_is_still_found(project, monkeypatch):
    monkeypatch.delenv("CODEMODE_CONFIG")
    let_others_write(project.write().config)
    assert ConfigFinder(None, project.folder).find().skipped == (project.config,)
    [sample] = Path(__file__).with_name("accepted-1").iterdir()
    stored = paths.state_folder() / "trust" / sample.name.replace("DIGEST", paths.digest(project.config))
    stored.parent.mkdir(parents=True)
    stored.write_text(sample.read_text().replace("PATH", str(project.config)))
    assert ConfigFinder(None, project.folder).find().path == project.config
