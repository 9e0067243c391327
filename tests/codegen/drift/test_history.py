import pytest

from codegen.drift import history
from codegen.errors import CodegenError
from codegen.parse.header import parse
from tests.codegen.headers import header_text, make_clone, parse_body


def clone_of(directory, bodies):
    texts = {branch: header_text(body) for branch, body in bodies.items()}
    return make_clone(directory, "include/triton/core/tritonserver.h", texts)


def test_functions_date_from_the_first_release_branch_that_has_them(tmp_path):
    a, b, c = (f"void T_{name}(void);" for name in "ABC")
    branches = {"r20.12": a, "r21.02": a, "r21.03": a, "r21.03-fix": a + b + c, "r22.01": a + b}
    releases = dict(history.read_releases(clone_of(tmp_path, branches), "tritonserver.h", parse))
    assert list(releases) == ["r21.02", "r21.03", "r22.01"]
    dated = history.date(parse_body(tmp_path, a + b + c).snapshot, releases)
    assert [function.since for function in dated.functions] == ["r21.02", "r22.01", None]


@pytest.mark.parametrize(
    ("branches", "message"),
    [({"r26.06": ""}, "no branch r21.02"), ({"r21.02": "oops;"}, r"^r21.02/tritonserver.h:\d+: ")],
)
def test_an_unusable_clone_is_refused(tmp_path, branches, message):
    with pytest.raises(CodegenError, match=message):
        list(history.read_releases(clone_of(tmp_path, branches), "tritonserver.h", parse))


@pytest.mark.parametrize(
    ("versions", "former_names"),
    [
        (["a b", "a c"], [(), ("b",)]),
        (["a", "b", "b", "c"], [("a", "b")]),
        (["a", "b", "a"], [()]),
        (["a b", "b a"], [(), ()]),
        (["a b", "a c", "new a c"], [(), (), ("b",)]),
        (["a b", "b"], [()]),
    ],
    ids=["renamed", "twice", "undone", "swapped", "then shifted", "removed"],
)
def test_former_names_follow_their_parameter(tmp_path, versions, former_names):
    current = None
    for names in versions:
        parameters = ", ".join(f"int {name}_" for name in names.split())
        parsed = parse_body(tmp_path, f"void T_F({parameters});").snapshot
        current = history.carry_over(current or parsed, parsed, None)
    found = [each.former_names for each in current.functions[0].parameters]
    assert found == [tuple(f"{name}_" for name in names) for names in former_names]
