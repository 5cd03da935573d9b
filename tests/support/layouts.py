"""One small case, in each way that people save one."""

import io
import shutil
import zipfile

import numpy as np
import onnx
from onnx import numpy_helper
from tests.support.models import text_model

SUBTRACT = "(float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Sub(a, b)  z = Neg(a) }"
A, B = np.float32([5, 7]), np.float32([1, 2])
Y, Z = A - B, -A
FLAGS = "run_module_io_flags.txt"


def npy(*arrays):
    file = io.BytesIO()
    for array in arrays:
        np.save(file, array)
    return file.getvalue()


def npz(*unnamed, **named):
    np.savez(file := io.BytesIO(), *unnamed, **named)
    return file.getvalue()


def pb(array, name=""):
    return numpy_helper.from_array(array, name).SerializeToString()


def model(text=SUBTRACT):
    return text_model(text).SerializeToString()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def archives_of(folder, into):
    """A zip with its top folder, and a tar without."""
    with_top = shutil.make_archive(into / folder.name, "zip", folder.parent, folder.name)
    return [into / with_top, into / shutil.make_archive(into / folder.name, "gztar", folder)]


def numbered(z, folder="test_data_set_0/", inputs="input_{}.pb", outputs="output_{}.pb"):
    save = npy if inputs.lower().endswith(".npy") else pb
    names = [inputs.format(0), inputs.format(1), outputs.format(0), outputs.format(1)]
    return {folder + name: save(array) for name, array in zip(names, (A, B, Y, z), strict=True)}


def flag_lines(z):
    lines = ["--input=2xf32=5 7", "--input=2xf32=1 2", "--expected_output=2xf32=4 5"]
    return "\n".join([*lines, f"--expected_output=2xf32={z[0]} {z[1]}"])


def with_weights(location):
    """It gives what `SUBTRACT` does only with its external data."""
    proto = text_model(SUBTRACT.replace("Neg(a)", "Mul(a, k)"))
    tensor = proto.graph.initializer.add(name="k", data_type=onnx.TensorProto.FLOAT, dims=[2], data_location=1)
    tensor.external_data.add(key="location", value=location)
    return proto.SerializeToString()


WEIGHTS = np.float32([-1, -1]).tobytes()


def layouts(z):
    """`z` is the last expected output."""
    data = {
        "plain": numbered(z),
        "capitals": numbered(z, "Test_Data_Set_0/", "INPUT_{}.PB", "Output_{}.Pb"),
        "one level down": numbered(z, "data/test_data_set_0/"),
        "beside the model": numbered(z, "", "input_{}.npy", "output_{}.npy"),
        "called expected": numbered(z, outputs="expected_output_{}.pb"),
        "second data set": numbered(Z) | numbered(z, "test_data_set_1/"),
        "by name": {"b.npy": npy(B), "A.npy": npy(A), "z.npy": npy(z), "y.npy": npy(Y)},
        "by side and name": {"input_a.pb": pb(A), "input_b.pb": pb(B), "output_z.pb": pb(z), "expected_y.pb": pb(Y)},
        "named inside": {"1st.pb": pb(B, "b"), "2nd.pb": pb(A, "a"), "3rd.pb": pb(z, "z"), "4th.pb": pb(Y, "y")},
        "a folder for each side": numbered(z, "", "inputs/{}.npy", "expected/{}.npy"),
        "two sets of references": numbered(Z, "ref_a/") | numbered(z, "ref_b/"),
        "raw": {
            name: it.tobytes() for name, it in zip(numbered(z, "", "in{}.bin", "out{}.bin"), (A, B, Y, z), strict=True)
        },
        "raw by name": {f"{name}.bin": it.tobytes() for name, it in zip("abyz", (A, B, Y, z), strict=True)},
        "by name in any folder": {f"cat/{name}.npy": npy(it) for name, it in zip("abyz", (A, B, Y, z), strict=True)},
        "npz in any folder": {"cat/kept.npz": npz(z=z, b=B, a=A, y=Y)},
        "two levels down": numbered(z, "validation/cat/"),
        "flag file of any name": {"iree.flagfile": "# Saved on Monday\r\n" + flag_lines(z)},
        "npz of the model zoo": {"test_data_0.npz": npz(inputs=[A, B], outputs=[Y, z])},
        "npz by name": {"sample.npz": npz(z=z, b=B, a=A, y=Y)},
        "npz for each side": {"inputs.npz": npz(A, B), "outputs.npz": npz(z=z, y=Y)},
        "zipped data": {"test_data.zip": zipped(numbered(z))},
        "flag file in capitals": {"Run_Module_IO_Flags.TXT": flag_lines(z)},
        "flag file with any names": {
            f"data/{FLAGS}": "--input=*Both.npy\n--expected_output=@../blobs/w\n--expected_output=2xf32=+../blobs/w",
            "data/both.npy": npy(A, B),
            "blobs/w": Y.tobytes() + z.tobytes(),
        },
        "among other files": numbered(z) | {"README.md": "", "config.json": "{}", "test_data_set_0/notes.txt": ""},
        "ignoring a file": numbered(z) | {"cat.npy": npy(A), "Case.toml": 'ignore = ["cat.*"]'},
    }
    return {name: {"model.onnx": model()} | files for name, files in data.items()} | {
        "own name": {"ResNet.ONNX": model()} | numbered(z),
        "model one level down": {"onnx/net.onnx": with_weights("../w.bin"), "w.bin": WEIGHTS} | numbered(z),
        "weights named as data": {"model.onnx": with_weights("output_0.bin"), "output_0.bin": WEIGHTS} | numbered(z),
    }
