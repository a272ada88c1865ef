"""The model file."""

import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from expertree import NeuralHMEClassifier, NeuralHMERegressor, load

SMALL = {"tree": 2, "expert_layers": 3, "gate_layers": (), "max_epochs": 2, "optimizer": "sgd"}


def table(n):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=n), "kind": rng.choice(["a", "b", None], n)})
    return X.assign(name=[f"person {i}" for i in range(n)]), np.exp(X.x + rng.normal(size=n))


X, y = table(60)


@pytest.fixture(scope="module")
def model():
    return NeuralHMERegressor(**SMALL, n_members=2, random_state=0).fit(X, y)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["expertree"].tobytes())
    change(header, arrays)
    arrays["expertree"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(path, **arrays)


def weights_entry(header):
    member = header["contents"]["fit"]["model"]["trees"][0]
    return str(member["params"]["experts"][0]["weight"]["array"])


def test_a_reloaded_model_is_the_same_model(model, path):
    reloaded = load(path)
    assert reloaded.get_params() == model.get_params()
    ours, theirs = reloaded.predict_distribution(X), model.predict_distribution(X)
    np.testing.assert_array_equal(ours.logpdf(y), theirs.logpdf(y))
    np.testing.assert_array_equal(reloaded.predict(X), model.predict(X))


def test_a_classifier_keeps_its_labels(tmp_path):
    labels = pd.Series(np.where(y > 1, "高い", "=low"), dtype=object)
    fitted = NeuralHMEClassifier(**SMALL, n_members=1, class_weight={"高い": 2}).fit(X, labels)
    fitted.save(tmp_path / "no suffix")
    reloaded = load(tmp_path / "no suffix")
    np.testing.assert_array_equal(reloaded.predict(X), fitted.predict(X))
    assert reloaded.class_weight == {"高い": 2}


def test_the_file_holds_no_training_rows(path):
    more, split = table(6000), [(np.arange(5000), np.arange(5000, 6000))]
    NeuralHMERegressor(**SMALL, n_members=2, cv=split).fit(*more).save(path.with_name("more.npz"))
    assert path.with_name("more.npz").stat().st_size < 1.2 * path.stat().st_size
    assert b"person" not in path.read_bytes()


def test_loading_and_predicting_a_few_rows_never_imports_jax(path):
    script = (
        "import sys, expertree; model = expertree.load(sys.argv[1]);"
        "model.predict_distribution([[0.1, 'a', 'b']]).interval(); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_failed_save_leaves_the_old_file_whole(model, path, monkeypatch):
    before = path.read_bytes()

    def fail(file, **_):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_process_killed_while_saving_leaves_the_old_file_whole(path):
    before = path.read_bytes()
    script = (
        "import os, sys; from expertree.io.atomic import replacing\n"
        "with replacing(sys.argv[1]) as file: file.write(b'half'); file.flush(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=99), "format version 99"),
        (lambda header, _: header.update(kind="os.system"), "unknown kind"),
        (
            lambda header, _: header["contents"]["fit"]["model"].update(family={"own": "Popen"}),
            "'Popen'",
        ),
        (lambda header, arrays: arrays[weights_entry(header)].fill(np.nan), "not all finite"),
        (
            lambda header, arrays: arrays.update({weights_entry(header): np.ones((2, 3, 99))}),
            "shapes",
        ),
        (lambda _, arrays: arrays.update({"0": np.array([print])}), "size it declares"),
    ],
)
def test_a_wrong_file_is_refused_by_cause(path, change, message):
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_huge_declared_array_is_refused_before_it_is_allocated(path):
    header = io.BytesIO()
    layout = {"descr": "|u1", "fortran_order": False, "shape": (10**13,)}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("expertree.npy", header.getvalue())
    with pytest.raises(ValueError, match="size it declares"):
        load(path)


def test_a_cut_off_file_is_named_as_such(path):
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"model\.npz: it is cut off"):
        load(path)


def mutations(path, rng):
    """Files with some bytes changed, and well-formed files with one value of the header changed."""
    original = path.read_bytes()
    for _ in range(1500):
        damaged = np.frombuffer(original, np.uint8).copy()
        damaged[rng.integers(len(damaged), size=rng.integers(1, 4))] = rng.integers(256)
        path.write_bytes(damaged.tobytes())
        yield

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    def change(header, _):
        found = list(places(header))
        node, key = found[rng.integers(len(found))]
        values = [None, -1, 0, 7, 1e308, float("nan"), "text", [], {"array": int(rng.integers(9))}]
        node[key] = values[rng.integers(len(values))]

    for _ in range(700):
        path.write_bytes(original)
        rewrite(path, change)
        yield


def test_a_mutated_file_predicts_or_is_refused(path):
    refusals, rows = [], np.array(X[:3])
    for _ in mutations(path, np.random.default_rng(0)):
        try:
            reloaded = load(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert np.isfinite(reloaded.predict(rows)).all()
    assert len(refusals) > 1000
    assert all(message.startswith("Cannot load") for message in refusals)
