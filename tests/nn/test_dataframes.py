"""DataFrames as inputs: conversion to numbers, and matching of columns by name."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import assert_close

import tinygrad_lite as tg
from tinygrad_lite import nn

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 2)), index=list("stuvwxyz"))
NAMED_FRAME = FRAME.set_axis(["a", "b"], axis=1)
TARGET = FRAME[0] * FRAME[1]


@pytest.mark.parametrize("frame", [FRAME, NAMED_FRAME])
@pytest.mark.parametrize(
    "function",
    [
        nn.MLP(2, [2, 1], seed=0),
        nn.DAG([(1, 3), (2, 3)], seed=0),
        lambda row: tg.dot(row, [tg.Value(1), 2]),
        lambda row: tg.Value(
            tg.total(row) + tg.mean(row) + tg.max(row) + tg.logsumexp(row) + tg.softmax(row)[0]
        ),
        lambda row: nn.Neuron(2, weights=row)([1, 2]),
    ],
)
def test_one_row_frame_is_equivalent_to_its_row(function, frame):
    assert (
        function(frame.iloc[[3]]).data
        == function(frame.iloc[3]).data
        == function(frame.iloc[3].tolist()).data
    )


def test_multi_row_frame_is_iterated_by_row():
    assert nn.RNN(2, 1, seed=0)(FRAME[:2])[1].data == nn.RNN(2, 1, seed=0)(FRAME[:2].to_numpy())[1].data
    assert nn.Layer(2, 2, weights=FRAME[:2]).state_dict()["weight"].tolist() == FRAME[:2].to_numpy().tolist()
    assert tg.pick(FRAME, 1) == FRAME.iloc[1].tolist()
    with pytest.raises(ValueError, match="one row or one column"):
        nn.Neuron(2)(FRAME)
    with pytest.raises(TypeError, match="dict"):
        tg.total({1: 5.0})


def test_columns_are_matched_by_name(tmp_path):
    model = nn.MLP(2, [3, 1], seed=0)
    nn.fit(model, NAMED_FRAME, TARGET, epochs=2)
    model.save(tmp_path / "m")
    expected = model.predict(NAMED_FRAME.to_numpy())
    reordered_frame = NAMED_FRAME.assign(note="text")[["note", "b", "a"]]
    for fitted_model in (model, nn.MLP(2, [3, 1]).load(tmp_path / "m")):
        assert_close(fitted_model.predict(reordered_frame), expected)
        assert_close(
            [
                fitted_model(reordered_frame.iloc[[0]]).data,
                fitted_model(reordered_frame.iloc[0]).data,
                fitted_model.predict(reordered_frame.iloc[0]),
            ],
            expected[0],
        )
        with pytest.raises(ValueError, match="has 'b' 0 times"):
            fitted_model.predict(NAMED_FRAME.rename(columns={"b": "c"}))


def test_second_fit_and_validation_match_columns_by_name():
    def compute_losses(column_order):
        model = nn.MLP(2, [2], seed=0)
        y = NAMED_FRAME.add_prefix("y") ** 2
        nn.fit(model, NAMED_FRAME, y, epochs=1, seed=0)
        dataset = NAMED_FRAME.iloc[:, column_order], y.iloc[:, column_order]
        history = nn.fit(model, *dataset, validation=dataset, epochs=1, seed=0)
        return history.loss, history.validation_loss, nn.rms_error(model, *dataset)

    assert compute_losses([1, 0]) == compute_losses([0, 1])


def test_rows_are_never_realigned():
    model = nn.Neuron(2, seed=0)
    shuffled = NAMED_FRAME.sample(frac=1, random_state=0)
    for call in (
        lambda: nn.fit(model, shuffled, TARGET),
        lambda: nn.fit(model, NAMED_FRAME, TARGET, validation=(shuffled, TARGET)),
        lambda: nn.rms_error(model, shuffled, TARGET),
        lambda: tg.plot_decision_boundary(model, shuffled, TARGET > 0),
        lambda: tg.dot(shuffled["a"], TARGET),
    ):
        with pytest.raises(ValueError, match="same index labels in another order"):
            call()
    assert nn.rms_error(model, NAMED_FRAME, TARGET.reset_index(drop=True)) == nn.rms_error(
        model, NAMED_FRAME, TARGET
    )


BATCH_FUNCTIONS = [nn.Neuron(2, "linear", weights=[1, 1]).predict, tg.jit(lambda row: row[0] + row[1]).map]
DATES = np.array([["2020-01-01"] * 2], dtype="datetime64[ns]")


@pytest.mark.parametrize("evaluate_rows", BATCH_FUNCTIONS)
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": [True, False], "b": [1.5, 3.0]}),
        pd.DataFrame({"a": pd.array([1, 0], dtype="Int64"), "b": pd.Categorical([1.5, 3.0])}),
        sparse.csr_matrix([[1, 1.5], [0, 3]]),
        [pd.Series([1, 1.5]), np.array([0, 3], dtype=object)],
    ],
)
def test_predict_and_map_accept_the_same_table_types(evaluate_rows, table):
    assert evaluate_rows(table).tolist() == [2.5, 3]


@pytest.mark.parametrize(
    "evaluate_rows", [*BATCH_FUNCTIONS, lambda table: nn.Neuron(2)(np.asarray(table)[0])]
)
@pytest.mark.parametrize(
    "table",
    [DATES, DATES - DATES, list(DATES), pd.DataFrame(DATES), pd.DataFrame({"a": [1], "b": DATES[0, :1]})],
)
def test_dates_are_rejected(evaluate_rows, table):
    with pytest.raises((TypeError, ValueError), match=r"datetime64|timedelta64|Timestamp"):
        evaluate_rows(table)


def test_labelled_rows_and_compiled_calls_match_columns_by_name():
    model = nn.MLP(2, [3, 1], seed=0)
    reordered_frame = NAMED_FRAME[["b", "a"]]
    nn.fit(model, NAMED_FRAME, TARGET, epochs=2)
    expected = model.predict(NAMED_FRAME.to_numpy())
    assert_close(model.predict([row for _, row in reordered_frame.iterrows()]), expected)
    assert_close(model.predict(list(reordered_frame.itertuples())), expected)
    assert_close(model(next(reordered_frame.itertuples())).data, expected[0])
    assert_close(tg.jit(model).map(reordered_frame), expected)
    outer_model = nn.Sequential(model, lambda output: output)
    assert_close(outer_model.predict(NAMED_FRAME), expected)
    for call in (
        outer_model.predict,
        lambda X: nn.fit(outer_model, X, TARGET),
        lambda X: outer_model(X.iloc[0]),
    ):
        with pytest.raises(ValueError, match=r"in another order. Pass X\[\['a', 'b'\]\]"):
            call(reordered_frame)
