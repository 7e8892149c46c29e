"""Arrays and frames reach the library as the same rows in a file would."""

import datetime
import decimal
import logging
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import SMALL, assert_same_weights, command, small

import mlpc


def through_parquet(frame):
    frame.to_parquet("t.parquet", row_group_size=100)
    return pq.read_table("t.parquet")


def in_ragged_batches(frame):
    table = pa.Table.from_pandas(pd.concat([frame[:3], frame]), preserve_index=False)
    parts = [table[3:4], table[4:4], table[4:301], table[301:]]
    return pa.concat_tables(parts).to_reader()


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, through_parquet, in_ragged_batches])
def test_a_frame_gives_what_its_csv_does(houses, form):
    frame, _, kind = houses
    frame.assign(kind=kind).to_csv("t.csv", index=False)
    command("train", "t.csv", out="run", **SMALL)
    ours = small(mlpc.Classifier).fit(form(frame), kind)
    assert_same_weights(ours, mlpc.load("run"))
    assert ours.model_.input_names == list(ours.feature_names_in_) == list(frame)
    np.testing.assert_array_equal(ours.rows(form(frame)), ours.rows("t.csv"))
    command("predict", "run", "t.csv", npy="p.npy")
    np.testing.assert_allclose(ours.predict_proba(form(frame)), np.load("p.npy"), rtol=1e-7)


def test_targets_and_weights_may_be_columns_or_arguments(houses):
    frame, price, _ = houses
    weights = np.arange(len(frame)) % 3
    whole = frame.assign(w=weights, price=price)
    whole.to_csv("t.csv", index=False)
    apart = small(mlpc.Regressor).fit(frame, price, sample_weight=weights)
    for source in (whole, "t.csv"):
        assert_same_weights(apart, small(mlpc.Regressor, target="price", weight="w").fit(source))
    unweighted = small(mlpc.Regressor).fit(frame, price)
    assert unweighted.model_.weights()[0][1][0] != apart.model_.weights()[0][1][0]
    clash = frame.rename(columns={"area": "Sample_Weight"})
    assert_same_weights(apart, small(mlpc.Regressor).fit(clash, price, sample_weight=weights))


MOMENT = datetime.datetime(1969, 12, 30, 18, 0, 0)
NUMBERS = [pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.int64()]
CASES = [
    *((kind, 100, 100) for kind in [*NUMBERS, pa.uint64(), pa.float32(), pa.float64()]),
    (pa.float16(), np.float16(-1.5), -1.5),
    (pa.int64(), -(2**62), -(2.0**62)),
    (pa.uint64(), 2**64 - 1, 2.0**64),
    (pa.decimal128(38, 2), decimal.Decimal("-1.1e35"), -1.1e35),
    (pa.decimal128(9, 2), decimal.Decimal("1234567.89"), 1234567.89),
    (pa.duration("ms"), datetime.timedelta(seconds=-1.5), -1.5),
    *((kind, " $1,234.50 ", 1234.5) for kind in (pa.string(), pa.large_string())),
    (pa.string_view(), "1234.50000000", 1234.5),
    (pa.string_view(), "1234.5000000", 1234.5),
    *((kind, MOMENT.date(), -2) for kind in (pa.date32(), pa.date64())),
    *((pa.timestamp(unit, "Asia/Tokyo"), MOMENT, -1.25) for unit in ("s", "ms", "us", "ns")),
    (pa.timestamp("ns"), -1_250_000_000, pytest.approx(-1.25 / 86400, rel=1e-9)),
    *((kind, MOMENT.time(), 0.75) for kind in (pa.time32("s"), pa.time32("ms"), pa.time64("ns"))),
]


@pytest.mark.parametrize(("kind", "cell", "value"), CASES, ids=str)
def test_each_arrow_type_gives_its_value(kind, cell, value):
    table = pa.table({"x": pa.array([cell, cell, None, cell], kind)})[1:]
    model = small(mlpc.Regressor, steps=1).fit(table, [1, 2, 3])
    rows = model.rows(table)[:, 0]
    assert list(rows[::2]) == [value, value] and np.isnan(rows[1])


def categories(column):
    frame = pd.DataFrame({"x": column})
    model = small(mlpc.Regressor, steps=1).fit(frame, np.arange(len(frame)))
    return model.model_.encoding()["features"][0].get("categories")


def test_a_categorical_stays_one():
    assert categories(pd.Categorical([10, 2, 33] * 5)) == ["2", "10", "33"]
    assert categories(pd.Categorical([2**60, 2**60 + 1] * 5)) == [str(2**60), str(2**60 + 1)]
    assert categories(pd.cut([1, 7] * 5, [0, 5, 10])) == ["(0, 5]", "(5, 10]"]
    assert categories(["a", 1, None, pd.NA, np.nan, True] * 3) == ["", "1", "True", "a"]
    assert categories([10, 2, 33] * 5) is None


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdg", ">f4"])
def test_an_array_of_any_type_and_layout(dtype):
    x = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 100, (50, 3)).astype(float)
    expected = small(mlpc.Regressor).fit(x, x[:, 0])
    for array in (x.astype(dtype), x.astype(dtype, order="F")):
        assert_same_weights(small(mlpc.Regressor).fit(array, x[:, 0]), expected)
        np.testing.assert_array_equal(expected.predict(array), expected.predict(x))


def test_an_array_and_a_frame_agree_over_several_batches():
    x = np.random.default_rng(0).normal(size=(5000, 2)).astype(np.float32)
    model = small(mlpc.Regressor, steps=1, folds=2).fit(x[:200], np.tile(x[:200], 500))
    np.testing.assert_array_equal(model.predict(x), model.predict(pd.DataFrame(x)))


def test_gaps_in_an_array():
    x = np.random.default_rng(0).normal(size=(60, 3))
    y = x.sum(axis=1)
    coded = np.where(x > 1, -999, x)
    gaps = np.where(x > 1, np.nan, x)
    np.savetxt("t.csv", np.c_[gaps, y], delimiter=",")
    expected = small(mlpc.Regressor).fit("t.csv")
    for array in (gaps, np.ma.masked_array(x, x > 1), np.where(x > 1, None, x), gaps.tolist()):
        assert_same_weights(small(mlpc.Regressor).fit(array, y), expected)
    model = small(mlpc.Regressor, missing=-999).fit(coded, y)
    assert_same_weights(model, expected)
    np.testing.assert_array_equal(model.model_.predict(coded)[:, 0], expected.predict(gaps))


def test_an_array_is_borrowed():
    x = np.random.default_rng(0).random((4000, 500), np.float32)
    model = small(mlpc.Regressor, steps=1).fit(x[:9], x[:9, 0])  # for the imports
    tracemalloc.start()
    model.fit(x, x[:, 0]).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_columns_are_matched_by_name(houses, caplog):
    frame, price, _ = houses
    model = small(mlpc.Regressor).fit(frame, price)
    shuffled = frame.iloc[:, ::-1].assign(other=[[1]] * len(frame))
    for form in (pd.DataFrame, pl.from_pandas, pa.table):
        np.testing.assert_array_equal(model.predict(form(shuffled)), model.predict(frame))
    shouted = shuffled.assign(other=1).rename(columns=str.upper)
    np.testing.assert_array_equal(model.predict(shouted), model.predict(frame))
    with caplog.at_level(logging.INFO, "mlpc"):
        model.predict(frame[:1].assign(district="moon"))
    assert "column district has 1 cell of an unseen" in caplog.text
    with pytest.raises(mlpc.DataError, match="no column 'area'"):
        model.predict(frame.drop(columns="area"))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_long_table_is_predicted_in_pieces_as_its_file_is(houses, caplog, threads):
    frame, _, kind = houses
    frame = frame.drop(columns="sold")
    model = small(mlpc.Classifier, threads=threads, folds=2).fit(frame, kind)
    long = frame.sample(280_000, replace=True, random_state=0, ignore_index=True)
    long.loc[[30_000, 270_000], "district"] = ["moon", "sun"]
    long.loc[[50_000, 90_000], "area"] = [1e4, 1e5]
    long.to_csv("t.csv", index=False)
    table = pa.table(long)
    stream = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(7001))
    with caplog.at_level(logging.INFO, "mlpc"):
        expected = model.predict_proba("t.csv")
        for rows in (long, stream):
            np.testing.assert_array_equal(model.predict_proba(rows), expected)
    of_file, *of_tables = caplog.messages
    assert "2 rows lie far" in of_file and "2 cells of an unseen" in of_file
    assert of_tables == 2 * [of_file.replace("t.csv", "the inputs")]


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_long_table_names_its_first_faulty_row(form):
    x = np.random.default_rng(0).normal(size=(300_000, 3))
    x[::1000, 0] = np.nan
    model = small(mlpc.Regressor, threads=2, squash=False).fit(x[:99], x[:99, 1])
    np.testing.assert_array_equal(model.predict(form(x))[-99:], model.predict(x[-99:]))
    for value, message in [(np.inf, "inputs:290001: 'inf'"), (1e200, "row 290001 overflows")]:
        x[[290_000, 299_000], 2] = value
        with pytest.raises(mlpc.DataError, match=message):
            model.predict(form(x))


@pytest.mark.parametrize("rows", [100_000, 1 << 18])  # in one slice of a table, and past it
@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_column_of_dates_has_one_order_in_all_its_pieces(rows, in_a_file):
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60)})
    model = small(mlpc.Regressor, threads=2).fit(days, np.arange(60.0))

    def predict(first, last):
        spelled = pd.DataFrame({"day": [first] * rows + [last] * 1000})
        spelled.loc[rows // 2 : rows - 1, "day"] = "2024-01-05"
        spelled.to_csv("t.csv", index=False)
        return model.predict("t.csv" if in_a_file else spelled)

    assert predict("13/01/2024", "01/02/2024")[-1] == model.predict(days)[31]
    assert predict("01/13/2024", "01/02/2024")[-1] == model.predict(days)[1]
    with pytest.raises(mlpc.DataError, match="'01/14/2024' in column day .* --date-order"):
        predict("13/01/2024", "01/14/2024")


def test_many_dates_are_read_as_few_are():
    stamps = pd.date_range("2024-01-01", periods=20_000, freq="17min").astype(str)
    rows = pd.DataFrame({"at": [*stamps, "02.03.2024", "02/03/24", "3 Feb 2024", "none"]})
    model = small(mlpc.Regressor, date_order="mdy").fit(rows, np.arange(len(rows)) / 7)
    days = model.rows(rows)[:, 0]
    np.testing.assert_array_equal(days[-99:], model.rows(rows[-99:])[:, 0])
    np.testing.assert_array_equal(days[-4:], [19756, 19756, 19756, np.nan])


def failing_stream():
    def batches():
        yield pa.record_batch({"a": [1.0]})
        raise OSError("the disk has gone")

    return pa.RecordBatchReader.from_batches(pa.schema({"a": pa.float64()}), batches())


def beyond_its_dictionary():
    return pa.table({"a": pa.DictionaryArray.from_arrays([0, 5], [1.0], safe=False)})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pa.table({"a": [[1], [2]]}), r"column a holds no numbers.*'\+l'"),
        (pd.DataFrame([[1, 2]], columns=[" a", "a "]), "two columns are named 'a'"),
        (pd.DataFrame({"a": []}), "have no rows"),
        (pd.DataFrame({"a": [1, np.inf]}), "inputs:2: 'inf' in column a is not a finite number"),
        (np.array([[1], [-np.inf]]), "inputs:2: '-inf' in column a is not a finite number"),
        (pd.DataFrame({"a": ["1", "x"]}), "inputs:2: 'x' in column a"),
        (pd.DataFrame({"a": ["1\0x"]}), "not UTF-8"),
        (pd.DataFrame(), "1 to 1048576 columns"),
        (pa.chunked_array([[1]]), "must be record batches"),
        (pa.chunked_array([[{"a": 1}, None]]), "whole rows may not"),
        (pl.Series([1, 2]), "Reshape your data"),
        (failing_stream(), "the disk has gone"),
        (beyond_its_dictionary(), "row 2, column 1 lies outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tables_are_refused(table, message):
    model = small(mlpc.Regressor, steps=1).fit(pd.DataFrame({"a": [1.5, 2, 3]}), [1, 2, 3])
    with pytest.raises(mlpc.Error, match=message):
        model.predict(table)
