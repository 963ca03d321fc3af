import io
import json
import warnings
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fixtures.make_saved import answers, cases, numbers, planted

import rankfill
import rankfill.api.completion
import rankfill.api.saved
from rankfill.estimators import POSTERIORS
from rankfill.saving.archive import VERSION

FIXTURES = Path(__file__).parent / "fixtures"
CASES = cases()


@cache
def completed(name):
    data, options = CASES[name]
    return rankfill.complete(data, **{"effort": "quick"} | options)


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
    monkeypatch.delattr(rankfill.api.completion, "fit_outcome")  # nothing is fitted again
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
            if key == "new" and file.parent.name == "format-1":
                continue  # new slices are filled by today's rules; see the test below
            units = np.fmax.reduce(np.abs(wanted))  # float32 sums round differently on other machines
            np.testing.assert_allclose(found / units, wanted / units, atol=1e-3, err_msg=key)


@pytest.mark.parametrize("name", ["samples", "listed", "bayesian", "whole", "views", "censored"])
def test_format_1_still_fills_new_slices_and_draws_and_saves(name, tmp_path):
    result = rankfill.load(FIXTURES / "format-1" / f"{name}.rankfill")
    with np.load(FIXTURES / "format-1" / "answers.npz") as expected:
        np.testing.assert_allclose(answers(result)["new"], expected[f"{name} new"], rtol=0.05)
    np.testing.assert_array_equal(np.isnan(numbers(result.sample(1)[0])), np.isnan(numbers(result.filled)))
    result.save(tmp_path / "again")
    assert_same(rankfill.load(tmp_path / "again").filled, result.filled)
    result.save_model(tmp_path / "model")
    assert rankfill.load(tmp_path / "model").transform(np.full((1, *result.shape[1:]), 2.0)).min() == 2


def test_the_fixtures_hold_every_posterior():
    files = (FIXTURES / f"format-{VERSION}").glob("*.rankfill")
    text = "".join(zipfile.Path(file, "rankfill.json").read_text("utf-8") for file in files)
    assert [key for key in POSTERIORS if f'"key": "{key}"' not in text] == []


@pytest.mark.parametrize(
    "name", ["frame", "samples", "listed", "bayesian", "survey", "lone", "walk", "places", "censored"]
)
def test_a_model_alone_fills_new_slices_as_the_whole_result_does(name, tmp_path):
    whole = completed(name)
    whole.save_model(tmp_path / "model", 0)
    model = rankfill.load(tmp_path / "model")
    new = numbers(whole.filled)[:6].copy()
    new.flat[1::4] = np.nan
    np.testing.assert_allclose(model.transform(new), whole.transform(new), rtol=1e-4, atol=1e-6)
    with pytest.raises(ValueError, match="holds no data"):
        _ = model.filled


def test_a_model_alone_holds_no_row_and_no_name(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(planted(300, 4) + rng.normal(0, 0.01, (300, 4)), columns=list("abcd"))
    frame.insert(0, "name", [f"person{k}" for k in rng.permutation(300)])
    rankfill.complete(frame, effort="quick").save_model(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert b"person" not in b"".join(map(archive.read, archive.namelist()))
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith(".npy")]
    assert not [array.shape for array in arrays if {300, 301} & {*array.shape}]


def test_a_file_cut_anywhere_is_refused(path):
    content = path.read_bytes()
    for length in range(2, len(content), 397):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"model\.rankfill is damaged or cut short"):
            rankfill.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    content, wanted = path.read_bytes(), completed("listed").filled
    for at in range(0, len(content), 211):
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
    with pytest.raises(ValueError, match=r"from rankfill 9\.0.*Upgrade"):
        rankfill.load(path)


@pytest.mark.parametrize(
    ("member", "change", "reason"),
    [
        (
            "rankfill.json",
            lambda text: text.replace(b'"key": "plain factors"', b'"key": "os.getcwd"'),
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
