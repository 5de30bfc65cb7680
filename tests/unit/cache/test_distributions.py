"""The dependencies and versions of installed distributions."""

from maxent_robustness.study.cache import distributions


def write_metadata(directory, name, *requirements):
    lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {line}" for line in requirements)]
    (directory / f"{name}-1.0.dist-info").mkdir()
    (directory / f"{name}-1.0.dist-info/METADATA").write_text("\n".join(lines))


def test_dependencies_are_transitive_and_exclude_extras(tmp_path, monkeypatch):
    write_metadata(
        tmp_path,
        "tanks",
        "Tank_Pumps[fast] (>=1.0)",
        "tank.valves; sys_platform == 'win32'",
        "tank-docs; extra=='docs'",
        "not a requirement",
    )
    write_metadata(tmp_path, "tank_pumps", "tanks", "tank-pipes~=2.0")
    monkeypatch.syspath_prepend(tmp_path)
    expected = {"tanks", "tank-pumps", "tank-valves", "tank-pipes"}
    assert distributions._find_dependencies("tanks") == expected


def test_version_is_none_for_a_missing_distribution(tmp_path, monkeypatch):
    write_metadata(tmp_path, "tanks")
    monkeypatch.syspath_prepend(tmp_path)
    assert distributions.get_installed_version("tanks") == "1.0"
    assert distributions.get_installed_version("tank-valves") is None
