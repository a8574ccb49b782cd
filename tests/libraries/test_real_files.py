"""Libraries that need a real file, through `local_path`."""

import io

import h5py
import numpy as np
import safetensors.numpy


def test_safetensors_memmap_and_hdf5(moto_bucket, make_client, tmp_path):
    client, array, hdf5 = make_client(moto_bucket.scopes, cache_dir=str(tmp_path)), np.arange(300_000.0), io.BytesIO()
    with h5py.File(hdf5, "w") as file:
        file["a"] = array
    with client.local_path(moto_bucket.put("m.safetensors", safetensors.numpy.save({"a": array}))) as path:
        assert (safetensors.numpy.load_file(path)["a"] == array).all()
    with client.local_path(moto_bucket.put("a.bin", array.tobytes())) as path:
        assert (np.memmap(path, float, "r") == array).all()
    with (
        client.local_path(moto_bucket.put("a.h5", hdf5.getvalue())) as path,
        h5py.File(path) as file,
    ):  # it takes a lock
        assert (file["a"][:] == array).all()
