import io
import json
import warnings
import zipfile
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fixtures.make_saved import answers, cases, planted, stored_fields

import rankfill
import rankfill.api.completion
import rankfill.api.saved
from rankfill.files.saved_archive import VERSION
from rankfill.files.saved_records import RECORDS

FIXTURES = Path(__file__).parent / "fixtures"
CASES = cases()
# Attributes that a finished result does not use, or that are always None in it.
NOT_STORED = {
    "dense cells": {"hidden", "weights"},
    "listed cells": {"weights"},
    "search": {"strength"},
    "gaussian": {"last"},
    "cp": {"core"},
    "multiview": {"core"},
    "tt": {"core"},
}


@cache
def completed(name):
    data, options = CASES[name]
    return rankfill.complete(data, effort="quick", **options)


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(found, wanted, check_exact=True)
    elif isinstance(wanted, xr.DataArray):
        xr.testing.assert_identical(found, wanted)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.fixture
def path(tmp_path):
    completed("listed").save(path := tmp_path / "model.rankfill")
    return path


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for each, content in members.items():
            archive.writestr(each, content)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_result_is_the_saved_one(name, tmp_path, monkeypatch):
    (saved := completed(name)).save(tmp_path / "first")
    monkeypatch.delattr(rankfill.api.completion, "best_fill")  # nothing is fitted again
    loaded = rankfill.load(str(tmp_path / "first"))
    assert (repr(loaded), loaded._repr_html_(), repr(loaded.fit)) == (repr(saved), saved._repr_html_(), repr(saved.fit))
    public = [key for key in vars(saved) if key[0] != "_" and key not in ("fit", "filled")]
    np.testing.assert_equal(*({key: getattr(each, key) for key in public} for each in (loaded, saved)))
    np.testing.assert_equal(answers(loaded), answers(saved))
    assert_same(loaded.filled, saved.filled)
    assert_same(loaded.sample(1, seed=3)[0], saved.sample(1, seed=3)[0])
    cells = np.argwhere(np.ones(saved.shape))[::5]
    assert_same(loaded.predict(cells), saved.predict(cells))
    loaded.save(tmp_path / "second")  # after all that use, so a cache would show
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_labels_still_line_up_new_rows_and_name_the_report(tmp_path):
    (saved := completed("frame")).save(tmp_path / "model")
    loaded, new = rankfill.load(tmp_path / "model"), CASES["frame"][0].iloc[:9, ::-1]
    assert_same(loaded.transform(new), saved.transform(new))
    assert loaded.report() == saved.report()


def test_a_huge_shape_makes_a_small_file(tmp_path):
    data = CASES["listed"][0]
    saved = rankfill.complete(rankfill.Entries(data.coords * 9973, data.values, (10**5,) * 3), effort="quick")
    saved.save(path := tmp_path / "model")
    assert path.stat().st_size < 1_000_000
    assert_same(rankfill.load(path).predict(data.coords[::-1] * 9973), saved.predict(data.coords[::-1] * 9973))


def test_the_fits_warnings_are_not_given_again(tmp_path):
    with pytest.warns(rankfill.UnderdeterminedWarning):
        rankfill.complete(planted(20, 15), model="matrix", max_rank=1).save(tmp_path / "model")
    with warnings.catch_warnings(action="error"):
        assert rankfill.load(tmp_path / "model").rank == 1


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*/*.rankfill")), ids=lambda p: f"{p.parent.name} {p.stem}")
def test_files_of_every_format_open_and_give_their_answers(file):
    with np.load(file.parent / "answers.npz") as expected:
        for key, found in answers(rankfill.load(file)).items():
            wanted = expected[f"{file.stem} {key}"]
            units = np.fmax.reduce(np.abs(wanted))  # float32 sums round differently on other machines
            np.testing.assert_allclose(found / units, wanted / units, atol=1e-3, err_msg=key)


def test_the_stored_fields_change_only_with_the_version():
    recorded = json.loads((FIXTURES / f"format-{VERSION}" / "fields.json").read_text())
    assert stored_fields() == recorded, "Raise saved_archive.VERSION, and run tests/fixtures/make_saved.py."


def test_the_fixtures_hold_every_record():
    documents = [zipfile.Path(file, "rankfill.json") for file in FIXTURES.glob("*/*.rankfill")]
    text = "".join(document.read_text("utf-8") for document in documents)
    assert [name for name in RECORDS if f'{{"{name}": {{' not in text] == []


@pytest.mark.parametrize("name", RECORDS)
def test_no_attribute_is_left_out_unawares(name):
    kind, stored = RECORDS[name].kind, {each.partition(".")[0] for each in RECORDS[name].attributes.values()}
    own = {field.name for field in fields(kind)} if is_dataclass(kind) else set(kind._fields)
    assert own - NOT_STORED.get(name, set()) == stored


def test_a_file_cut_anywhere_is_refused(path):
    content = path.read_bytes()
    for length in range(2, len(content), 97):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"model\.rankfill is damaged or cut short"):
            rankfill.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    content, wanted = path.read_bytes(), completed("listed").filled
    for at in range(0, len(content), 23):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            found = rankfill.load(path).filled
        except ValueError as error:
            found = str(error)
        assert found.startswith(str(path)) if isinstance(found, str) else np.array_equal(found, wanted)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", npy(np.ones(3)), b"PK\5\6" + bytes(18)], ids=range(4))
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="is not a saved rankfill model"):
        rankfill.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    rewrite(path, "rankfill.json", lambda _: json.dumps({"version": VERSION + 1, "written_by": "9.0"}))
    with pytest.raises(ValueError, match=r"from rankfill 9\.0.*pip install --upgrade rankfill"):
        rankfill.load(path)


@pytest.mark.parametrize(
    ("member", "change", "reason"),
    [
        (
            "rankfill.json",
            lambda text: text.replace(b'{"scale": {"axis', b'{"os.getcwd": {"axis'),
            "'os.getcwd' is unknown",
        ),
        ("rankfill.json", lambda text: text.replace(b"[6, 5, 4]", b"[7, 5, 4]", 1), "different shapes"),
        ("arrays/0.npy", lambda old: npy(np.load(io.BytesIO(old)) + 1), "outside|range"),
        ("arrays/1.npy", lambda _: npy(np.array([None, {}])), "declares the shape"),
        (
            "arrays/1.npy",
            lambda _: npy(np.ones(3)).replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }"),
            "declares the shape",
        ),
    ],
    ids=["name", "shape", "coordinates", "pickle", "size"],
)
def test_an_edited_file_is_refused(path, member, change, reason):
    rewrite(path, member, change)
    with pytest.raises(ValueError, match=f"is damaged .*({reason})"):
        rankfill.load(path)


def test_a_member_that_declares_too_much_is_not_read(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("vast.npy", b"")
        archive.getinfo("vast.npy").file_size = 10**13
    with pytest.raises(ValueError, match="more than it can hold"):
        rankfill.load(path)


def test_a_save_that_fails_keeps_the_old_file(path, monkeypatch):
    def fail(file, *_):
        file.write(b"half")
        raise OSError("the disk is full")

    content = path.read_bytes()
    monkeypatch.setattr(rankfill.api.saved, "write_archive", fail)
    with pytest.raises(OSError, match="full"):
        completed("mean").save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (content, [path])
