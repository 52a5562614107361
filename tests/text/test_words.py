"""Texts, read by their words."""

import gc
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.data.columns.payloads import look_up
from kernwright.data.columns.texts import without_word, words_in
from kernwright.selection import Study


def test_the_default_reads_free_text(reviews, one_fold):
    X, y = reviews
    model = kw.KernelRegressor(cv=one_fold).fit(X[:200], y[:200])
    assert model.ledger_["query"]["words"] > 0.9
    assert model.score(X[200:], y[200:]) > 0.9


def test_a_table_of_products_learns_what_the_batches_would(worded, reviews, one_fold, monkeypatch):
    X, y = reviews
    monkeypatch.setattr("kernwright.kernels.text.joined._TABULATED_UP_TO", 0)
    plain = kw.KernelRegressor(kernel="words", cv=one_fold).fit(X[:200], y[:200])
    np.testing.assert_allclose(plain.predict(X[200:]), worded.predict(X[200:]), atol=1e-6)


def test_reasons_name_the_words_and_witnesses_show_the_text(worded, reviews):
    new = pd.DataFrame({"review": ["My sister said it was awful"], "price": [0.0]})
    why = worded.reasons(new)
    assert why.top.text[0].startswith("review = My sister said it was awful (by 'awful'")
    without = worded.predict(new.assign(review="my sister said it was"))
    np.testing.assert_allclose(why.words.effect[0], (worded.predict(new) - without)[0])
    seen = worded.explain(new, top=3).witnesses
    assert seen.review.tolist() == reviews[0].review[seen.witness].tolist()


def test_texts_live_as_long_as_the_rows_that_name_them(reviews):
    X, y = reviews
    X = X.assign(review=X.review + " ephemeral")
    rows = Study(X, y).data["support"].take(slice(3))
    gc.collect()
    keys = rows.x[:, [feature.payload for feature in rows.features].index(True)].numpy().copy()
    assert {each.content.decode() for each in look_up(keys)} <= set(X.review)
    del rows
    gc.collect()
    with pytest.raises(LookupError, match="nothing holds"):
        look_up(keys)


def test_a_saved_model_reads_in_another_process(worded, reviews, tmp_path):
    worded.save(tmp_path / "m.kw")
    (new := reviews[0][200:]).to_csv(tmp_path / "new.csv", index=False)
    command = [sys.executable, "-m", "kernwright", "predict", "m.kw", "new.csv", "--out", "out.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, worded.predict(new), atol=1e-6)


def test_the_report_shows_the_text_unless_rows_are_withheld(worded, tmp_path):
    shown, veiled = (worded.report(tmp_path / "r.html", rows).read_text("utf-8") for rows in (True, False))
    assert "wedding" in shown and "zanzibar" not in veiled


def test_a_model_without_rows_keeps_no_rare_word(reviews, one_fold, tmp_path):
    X, y = reviews
    X = X.assign(review=X.review.mask(X.index == 1, X.review + " zanzibar"))
    model = kw.KernelRegressor(cv=one_fold, keep_rows=False).fit(X[:200], y[:200])
    model.save(tmp_path / "m.kw")
    content, keys = (tmp_path / "m.kw").read_bytes(), model.model_.encode(X[:200]).numpy()
    assert b"zanz" not in content
    hashes = keys[keys < -1e6]  # Each would confirm a guess at a text.
    assert len(hashes) >= 190 and not any(key.tobytes() in content for key in hashes)
    assert kw.load(tmp_path / "m.kw").score(X[200:], y[200:]) > 0.9


def test_a_misspelt_or_new_level_borrows_from_those_like_it():
    ranks, trades = (
        {"Junior": 0, "Senior": 4},
        [f"{a}{b}ist" for a in "bcdfg" for b in ("ot", "al", "um", "ir")],
    )
    titles = [(f"{rank} {trade}", pay) for rank, pay in ranks.items() for trade in trades] * 4
    X, y = (
        pd.DataFrame([title for title, _ in titles], columns=["title"]),
        np.array([pay for _, pay in titles]),
    )
    model = kw.KernelRegressor(kernel="words", cv=2).fit(X, y + np.sin(np.arange(len(y))) / 10)
    with warnings.catch_warnings(action="ignore"):
        low, high = model.predict(pd.DataFrame({"title": ["Junor botist", "Senior Gardener"]}))
    assert low < 1.5 and high > 3


@pytest.mark.parametrize(
    ("letters", "space"),
    [("天地玄黄宇宙洪荒日月盈昃", ""), (["कम", "अच्छा", "लाल", "नीला", "बड़ा", "छोटा"], " ")],
)
def test_any_script_is_read(letters, space, one_fold):
    rng = np.random.default_rng(0)
    texts = pd.Series([space.join(rng.choice(list(letters), 6)) for _ in range(240)])
    X, y = texts.to_frame("text"), texts.str.count(letters[1])
    assert kw.KernelRegressor(kernel="words", cv=one_fold).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.8


@pytest.mark.parametrize("signs", [(":)", ":("), ("⭐", "⬇"), ("🇫🇷", "🇷🇪"), ("<3", "-_-"), ("→", "€")])
def test_emoticons_symbols_and_flags_are_words(signs, one_fold):
    rng = np.random.default_rng(0)
    words, y = np.array(["the", "parcel", "came", "today", "late", "again", "here"]), rng.integers(0, 2, 240)
    X = pd.DataFrame({"text": [f"{' '.join(rng.choice(words, 5))} {signs[label]}" for label in y]})
    assert kw.KernelClassifier(kernel="words", cv=one_fold).fit(X[:200], y[:200]).score(X[200:], y[200:]) == 1


def test_a_sign_parts_no_pair_of_words_and_a_link_is_no_emoticon():
    assert words_in("Good :-) film, see http://a.b (10:30)") == [
        *["good", "film", "see", "http", "a", "b", "10", "30"],
        ":-)",
    ]
    assert without_word("good :) film :(", ":)") == "good  film :("


def test_past_the_exact_solve_the_sum_alone_gives_the_same_as_an_exact_solve_of_it(reviews, one_fold):
    X, y = reviews
    exact, iterated = (
        kw.KernelRegressor(kernel=kw.kernels.Words(products=False), solver=solver, cv=one_fold).fit(
            X[:200], y[:200]
        )
        for solver in ("cholesky", "cg")
    )
    np.testing.assert_allclose(iterated.predict(X[200:]), exact.predict(X[200:]), atol=1e-3)


def test_new_texts_join_a_model_and_removed_ones_leave_its_file(worded, reviews, tmp_path):
    X, y = reviews
    edited = worded.with_rows(X[200:], y[200:]).without(rows=[0])
    edited.save(tmp_path / "m.kw")
    assert b"zanzibar" not in (tmp_path / "m.kw").read_bytes()
    assert kw.load(tmp_path / "m.kw").explain(X[239:], top=1).witnesses.review[0] == X.review[239]


def test_onnx_refuses_by_name(worded, tmp_path):
    with pytest.raises(kw.InputError, match="'review' cannot be exported"):
        worded.export_onnx(tmp_path / "m.onnx")
