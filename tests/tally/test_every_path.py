"""Random tables give one digest by every path, and their cells are in the order that a plain sort gives."""

import json
import unicodedata

import numpy as np
import polars as pl
import pytest
from input_reading import tally

from harn_eval.formats import chunks, columns
from harn_eval.scan import batches
from harn_eval.stats.numbering import renumber
from harn_eval.tally import builder, sorting
from harn_eval.tally.parquet import write_tally
from harn_eval.tally.sorting import sort_keys
from harn_eval.text import canonicalise


def digest(source, **options):
    return tally(source, **options).digest


def random_rows(seed, size=1500):
    random = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "backend": random.choice([f"model {number}" for number in range(random.choice([1, 3, 25]))], size),
            "confidence": random.random(size).round(random.choice([1, 3, 15])),
            "correct": random.random(size) < 0.8,
        }
    )
    optional = {
        "id": [f"item-{number}" for number in random.permutation(size)],
        "cluster": [f"c{number}" for number in random.integers(40, size=size)],
        "cost": random.random(size).round(random.choice([1, 6])),
        "abstained": random.random(size) < 0.1,
        "credit": random.random(size).round(random.choice([1, 12])),
    }
    chosen = [name for name in optional if seed % 3 and random.random() < 0.6]
    frame = frame.with_columns(pl.Series(name, optional[name]) for name in chosen)
    return (frame.drop("correct"), {"columns__credit": "credit"}) if "credit" in chosen else (frame, {})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_every_path_gives_one_digest(tmp_path, monkeypatch, seed):
    rows, options = random_rows(seed)
    expected, shuffled = digest(rows, **options), rows.sample(fraction=1, shuffle=True, seed=seed)
    shuffled.write_csv(tmp_path / "all.csv")
    (tmp_path / "all.json").write_text(json.dumps({"results": shuffled.to_dicts()}))
    parts = [str(tmp_path / name) for name in ("a.csv", "b.jsonl", "c.parquet")]
    shuffled[:400].write_csv(parts[0]), shuffled[400:900].write_ndjson(parts[1]), shuffled[900:].write_parquet(parts[2])
    (tmp_path / "small").mkdir()
    for number, part in enumerate(shuffled.iter_slices(170)):
        part.write_csv(tmp_path / "small" / f"{number}.csv")
    write_tally(tally(rows, **options), tmp_path / "tally.parquet")
    paths = [str(tmp_path / name) for name in ("all.csv", "all.json", "small", "tally.parquet")]
    assert {digest(source, **options) for source in (*paths, parts, parts[::-1])} == {expected}

    # Limits so low that these few rows are cut into batches, packed, split by group and sorted in buckets.
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 9000)
    monkeypatch.setattr(columns, "BATCH_ROWS", 333)
    monkeypatch.setattr(batches, "_ENOUGH_ROWS", 1)
    monkeypatch.setattr(builder, "_MANY_ROWS", 200)
    monkeypatch.setattr(builder, "_PARTED_FROM_ROWS", 10 + seed % 2 * 1000)
    monkeypatch.setattr(sorting, "_BUCKETS_FROM_CELLS", 50)
    assert {digest(source, **options) for source in (rows, *paths, parts)} == {expected}


def random_key(random, size):
    pools = [
        random.integers(2**63, size=random.choice([3, 300, 10 * size])) - 1,
        np.append(-1, 2**62 + np.arange(50)),  # These differ only in their last bits.
        np.append([np.nan, 0, 5e-324, -1e300], random.normal(size=random.choice([2, 10 * size]))),
        np.append([np.nan, 0], 0.9 + 2.0**-53 * np.arange(10 * size)),
        np.arange(3, dtype=np.uint8),
    ]
    return random.choice(pools[random.integers(len(pools))], size)


@pytest.mark.parametrize("seed", range(100))
def test_the_order_is_that_of_a_sort_by_each_key(seed):
    random = np.random.default_rng(seed)
    size, names = (
        int(random.choice([1, 2, 64, 3000, 70_000])),
        ["confidence", "a", "b", "c", "d"][: random.integers(1, 6)],
    )
    keys = {name: random_key(random, size) for name in names}
    keys["confidence"] = keys["confidence"].astype(float)
    frame = pl.DataFrame(keys, nan_to_null=True)
    order, is_first = sort_keys(keys)
    expected = frame.sort(names, descending=[name == "confidence" for name in names], nulls_last=True)
    assert sorted(order) == list(range(size))
    assert frame[order].equals(expected)
    assert pl.DataFrame(keys, nan_to_null=True).equals(expected)
    assert frame[order[is_first]].equals(expected.unique(maintain_order=True))


@pytest.mark.parametrize("units", [5, 3000, 60_000, 10**6])
def test_units_are_numbered_as_numpy_numbers_them(units):
    random = np.random.default_rng(units)
    hashes = random.choice(np.append(-1, random.integers(2**63, size=units)), 200_000)
    distinct, expected = np.unique(hashes, return_inverse=True)
    index, count = renumber(hashes)
    assert count == len(distinct)
    assert (index == expected).all()


@pytest.mark.parametrize("odd", [" a", "a\t", "", "12.00", "TRUE", "False", "e\u0301", "\u00a0a", None])
def test_one_odd_id_among_many_plain_ones_is_cleaned(odd):
    ids = [f"item-{number}" for number in range(12_000)]
    assert canonicalise(pl.Series([*ids, odd])).to_list() == [*ids, canonicalise(pl.Series([odd], dtype=pl.String))[0]]


@pytest.mark.parametrize(
    "word",
    ["TRUE", "", " spaced out", "spaced out ", "tabbed\t", "123456.0", "-123456.000", "cafe\u0301 noir", "v1.0.0"],
)
@pytest.mark.parametrize("others", [0, 200, 20_000])
def test_a_word_is_trimmed_alike_among_few_and_among_many(word, others):
    plain = [f"item number {number}." for number in range(others)]
    expected = {"TRUE": "true", "": None, "123456.0": "123456", "-123456.000": "-123456"}
    expected = expected.get(word, unicodedata.normalize("NFC", word.strip()))
    assert canonicalise(pl.Series([*plain, word, None])).to_list() == [*plain, expected, None]
