import pytest

from codegen import tree


def test_only_what_differs_is_touched(tmp_path):
    tree.synchronise(tmp_path, {"same": "1", "edit": "1", "old/file": "1"})
    (tmp_path / ".hidden").write_text("1")
    stamp = (tmp_path / "same").stat().st_mtime_ns
    files = {"same": "1", "edit": "2", "new/file": "é"}

    written = tree.synchronise(tmp_path, files)

    assert written == {"edit": "changed", "new/file": "missing", "old/file": "stale"}
    assert tree.differences(tmp_path, files) == {}
    assert (tmp_path / "same").stat().st_mtime_ns == stamp
    assert (tmp_path / ".hidden").exists()


def test_a_failed_write_undoes_the_earlier_ones(tmp_path):
    before = {"a": "old", "b": "stale", "z/in the way": "old"}
    tree.synchronise(tmp_path, before)
    with pytest.raises(OSError, match="directory"):
        tree.synchronise(tmp_path, {"a": "new", "c": "new", "z": "a file over a directory"})
    assert tree.differences(tmp_path, before) == {}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "z"]
