"""Reading ONNX files: external data, sparse tensors, and damage."""

import mmap
from hashlib import sha1

import numpy as np
import pytest

from autotune.graph.errors import ModelError

from support.onnx_graphs import compile_model, import_model, model, onnx
from support.requirements import framework

W = np.arange(12, dtype=np.float32).reshape(3, 4)


def weights(source):
    (found,) = [node.value for node in import_model(source).nodes if node.is_constant]
    return found


def save_external(folder, **entries):
    """Saves a model whose weights are in "data", and then changes what it says of them."""
    folder.mkdir(parents=True, exist_ok=True)
    proto, path = model("float[3,4] x", "y = Add(x, w)", w=W), folder / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="data", size_threshold=0)
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())
    return path


def test_external_data_is_mapped_and_not_copied(tmp_path):
    found = owner = weights(save_external(tmp_path))
    np.testing.assert_array_equal(found, W)
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)


def test_external_data_may_be_unaligned_and_in_a_subfolder(tmp_path):
    path = save_external(tmp_path, location="more\\data", offset=1)
    (tmp_path / "more").mkdir()
    (tmp_path / "more/data").write_bytes(b"." + W.tobytes())
    np.testing.assert_array_equal(found := weights(path), W)
    assert found.flags.aligned


def test_a_cache_of_links_into_one_folder_is_read(tmp_path):
    save_external(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for name, blob in [("model.onnx", "1a"), ("data", "2b")]:
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    np.testing.assert_array_equal(weights(snapshot / "model.onnx"), W)

    framework("onnxruntime")
    assert compile_model(snapshot / "model.onnx")._reference.name == "ONNX Runtime"


@pytest.mark.parametrize("location", ["../other", "{}/other", "link"])
def test_data_outside_the_folder_is_refused(tmp_path, location):
    path = save_external(tmp_path / "model", location=location.format(tmp_path))
    (tmp_path / "other").write_bytes(W.tobytes())
    (tmp_path / "model/link").symlink_to(tmp_path / "other")
    with pytest.raises(ModelError, match="outside the folder"):
        import_model(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent"}, "can't read .*absent"),
        ({"offset": 8}, "cut short"),
        ({"offset": -8}, "cut short"),
        ({"offset": "first"}, "'w' .* is damaged"),
        ({"length": 44}, "'w' .* is damaged"),
    ],
)
def test_wrong_external_data_is_named(tmp_path, entries, message):
    with pytest.raises(ModelError, match=message):
        import_model(save_external(tmp_path, **entries))


def test_external_data_must_have_its_checksum(tmp_path):
    proto = onnx.load(path := save_external(tmp_path), load_external_data=False)
    proto.graph.initializer[0].external_data.add(key="checksum", value=sha1(W).hexdigest())
    path.write_bytes(proto.SerializeToString())
    np.testing.assert_array_equal(weights(path), W)
    (tmp_path / "data").write_bytes((-W).tobytes())
    with pytest.raises(ModelError, match="data is damaged"):
        import_model(path)


def test_a_model_in_memory_has_no_folder(tmp_path):
    with pytest.raises(ModelError, match="give the model's path"):
        import_model(onnx.load(save_external(tmp_path), load_external_data=False))


@pytest.mark.parametrize("indices", [[1, 11], [[0, 1], [2, 3]]])
def test_sparse_initializers(indices):
    proto, tensor = model("float[3,4] x", "y = Add(x, w)"), onnx.numpy_helper.from_array
    parts = tensor(np.float32([5, 7]), "w"), tensor(np.int64(indices))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [3, 4]))
    assert weights(proto).tolist() == [[0, 5, 0, 0], [0, 0, 0, 0], [0, 0, 0, 7]]
    proto.graph.sparse_initializer[0].dims[0] = 2
    with pytest.raises(ModelError, match="'w' in the model is damaged"):
        import_model(proto)


def test_files_that_are_no_models(tmp_path):
    path, whole = tmp_path / "model.onnx", model("float[3,4] x", "y = Add(x, w)", w=W)
    with pytest.raises(ModelError, match="can't read"):
        import_model(path)
    for data in (b"", b"op,M\n", whole.SerializeToString()[:40]):
        path.write_bytes(data)
        with pytest.raises(ModelError, match="isn't an ONNX model"):
            import_model(path)


def test_a_folder_is_no_model(tmp_path):
    with pytest.raises(ModelError, match="a folder: export the model to ONNX"):
        import_model(tmp_path)
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").touch()
    with pytest.raises(ModelError, match=r"a folder: give a file, such as .*/onnx/model\.onnx"):
        import_model(tmp_path)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x14\0\0\0ORTM", "ONNX Runtime's own format"),
        (b'\x0a\1\0\0\0\0\0\0{"w":', "safetensors"),
        (b"PK\3\4", "a zip archive"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"", "can't exceed 2 GiB"),
    ],
)
def test_a_file_of_another_format_is_named_without_being_read(tmp_path, start, message):
    with (path := tmp_path / "model.onnx").open("wb") as file:
        file.write(start)
        file.truncate(2**40)  # which takes no room
    with pytest.raises(ModelError, match=message):
        import_model(path)


def test_a_producers_name_is_no_format(tmp_path):
    proto = model("float[3,4] x", "y = Add(x, w)", w=W)
    proto.producer_name = "ORTModule"
    onnx.save(proto, tmp_path / "model.onnx")
    np.testing.assert_array_equal(weights(tmp_path / "model.onnx"), W)


@pytest.mark.parametrize("changed", ["data", "model.onnx"])
def test_a_compiled_model_runs_on_but_is_not_exported_from_changed_files(tmp_path, changed):
    compiled = compile_model(save_external(tmp_path))
    (tmp_path / changed).write_bytes(bytes((tmp_path / changed).stat().st_size))
    np.testing.assert_array_equal(compiled.run({"x": W})["y"], 2 * W)
    with pytest.raises(ModelError, match=f"{changed} has changed since it was read"):
        compiled.export(tmp_path / "out")


def test_any_damaged_byte_gives_a_graph_or_a_clear_error(tmp_path):
    body = "t = Transpose<perm=[1,0]>(x) r = Reshape(t, s) y = Concat<axis=0>(r, w)"
    whole = model("float[n,2] x", body, s=[-1], w=(2,)).SerializeToString()
    path, refused = tmp_path / "model.onnx", 0
    for at, byte in enumerate(whole):
        for other in (byte ^ 1, byte ^ 8, 0xFF):
            path.write_bytes(whole[:at] + bytes([other]) + whole[at + 1 :])
            try:
                import_model(path)
            except ModelError:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize("count", [1, 5, 8])
def test_packed_external_data_needs_no_length(tmp_path, count):
    proto = model(f"float[{count}] x", "t = Cast<to=1>(w) y = Add(x, t)", opset=21)
    tensor = proto.graph.initializer.add(name="w", dims=[count], data_type=onnx.TensorProto.UINT4)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="data")
    (tmp_path / "data").write_bytes(bytes.fromhex("21436587") + b"another tensor")
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    np.testing.assert_array_equal(weights(path), np.arange(count) + 1)
