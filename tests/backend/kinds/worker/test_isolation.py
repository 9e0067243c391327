"""By default a `model.py` has a process of its own, and a function stays in the program's."""

import json

from tests.backend.kinds.worker.watching import IMPORTS, OBEYS
from tests.backend.writing import write_python_model
from tests.support import run_python

PROGRAM = """
import json, os, pickle, features, tritonbind
from tests.backend.kinds.worker.watching import pid_of, run, submit

seen = {}
with tritonbind.Server(model_repository="models", log_error=False) as server:
    one, two = server.model("one"), server.model("two")
    code = f"result = pickle.loads({pickle.dumps(features.Scale())!r}).factor"
    seen["class"] = run(one, code)
    run(one, "os.environ['MINE'] = 'one'; os.chdir('/')")
    code = "result = [os.environ.get('MINE'), os.getcwd() == '/']"
    seen["neighbour"] = [run(two, code), [os.environ.get("MINE"), os.getcwd() == "/"]]
    code = "with multiprocessing.Pool(2) as pool: result = pool.map(features.double, [1, 2])"
    seen["pool"] = run(one, code)
    seen["crash"] = str(submit(one, "os._exit(3)", raise_on_error=False).result().error)
    seen["processes"] = len({pid_of(one), pid_of(two), os.getpid()})
    tensors = {"inputs": {"x": "INT64"}, "outputs": {"y": "INT64"}}
    function = server.add_model("function", lambda x: [os.getpid()], **tensors)
    seen["function"] = function.infer(inputs={"x": [0]}).result().outputs["y"].as_numpy().item()
    seen["function"] -= os.getpid()
print(json.dumps(seen))
"""


def test_the_default(tmp_path):
    features = "class Scale: factor = {}\ndef double(x): return 2 * x".format
    top = f"{IMPORTS}, features, multiprocessing, pickle"
    for name in "one", "two":
        files = {"1/features.py": features(2)}
        write_python_model(tmp_path / "models", name, OBEYS, top=top, files=files)
    (tmp_path / "features.py").write_text(features(100))
    (tmp_path / "main.py").write_text(PROGRAM)
    finished = run_python("main.py", cwd=tmp_path, env={"TRITONBIND_PYTHON_BACKEND": ""})
    assert json.loads(finished.stdout) == {
        "class": 2,
        "neighbour": [[None, False]] * 2,
        "pool": [2, 4],
        "crash": "the worker of model 'one' exited with status 3",
        "processes": 3,
        "function": 0,
    }
