"""The temporary home of a run."""

from concurrent.futures import ThreadPoolExecutor

from stillframe.loadtest.scratch_home import HomeContents, edit_by_hand


def test_edits_by_hand_can_overlap(tmp_path):
    (folder := tmp_path / "profiles/ada/memories").mkdir(parents=True)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda edit: edit_by_hand(tmp_path, "ada", HomeContents(), edit), range(200)))
    assert [path.name for path in folder.iterdir()] == ["USER.md"] and "at desk" in (folder / "USER.md").read_text()
