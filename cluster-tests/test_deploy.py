"""Keeps the files in deploy/ in step with the program. `make test-install` puts them to use."""
import re
import subprocess

from harness.cluster import ROOT, TERCETD

SAMPLE = (ROOT / "deploy/tercet.ini").read_text()


def tercetd_says(flag):
    return subprocess.run([TERCETD, flag], capture_output=True, text=True, check=True).stdout


def test_the_sample_settings_show_every_key_and_its_default():
    table = tercetd_says("--help").partition("Each setting is")[2]
    defaults = dict(re.findall(r"^  --([\w-]+) \S+(?:  \(default ([^;)]+))?", table, re.M))
    shown = re.findall(r"^;([\w-]+) = (.*)", SAMPLE, re.M)
    assert sorted([*(key for key, _ in shown), "data-dir"]) == sorted(defaults)
    assert {key: value for key, value in shown if defaults[key] not in ("", value)} == {}


def test_the_container_files_name_this_version():
    version = tercetd_says("--version").split()[1]
    for path in [ROOT / "docs/install.md", *(ROOT / "deploy/containers").glob("*.yaml"),
                 ROOT / "deploy/containers/Dockerfile"]:
        assert set(re.findall(r"\btercet:(\d\S*)", path.read_text())) == {version}, path
