"""On random headers, drift finds every planted change and nothing else."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.drift.compare import compare
from tests.codegen.headers import expand, parse_body

# Each entry holds spellings of one type.
TYPES = [
    ["bool", "const bool"],
    ["int", "signed int"],
    ["size_t", "const size_t"],
    ["uint64_t", "uint64_t const"],
    ["uint64_t*", "uint64_t * const"],
    ["const char*", "char const *"],
    ["char*"],
    ["T_Box*", "struct T_Box *"],
    ["T_Box**", "struct T_Box**"],
]
TYPE = st.integers(0, len(TYPES) - 1)
GAP = st.sampled_from([" ", "\n\t", "\r\n", " /* é */ ", " // void T_Ghost(void);\n"])


def plant_in_function(draw, noun, name):
    """Return a signature before and after, as (result, [(type, name)]), and the changes."""
    result = draw(TYPE)
    parameters = [(each, f"p{i}") for i, each in enumerate(draw(st.lists(TYPE, max_size=4)))]
    old = (result, parameters)
    fate = draw(st.sampled_from(["keep", "edit", "add", "remove", "grow", "reverse"]))
    if fate == "add":
        return None, old, [("additive", f"{noun}_added", name)]
    if fate == "remove":
        return old, None, [("breaking", f"{noun}_removed", name)]

    new, changes = list(parameters), []
    if fate == "grow":
        new.insert(draw(st.integers(0, len(new))), (draw(TYPE), "extra"))
        changes.append(("breaking", "parameters_changed", name))
    elif fate == "reverse" and len(new) > 1:
        new.reverse()
        changes.append(("breaking", "parameters_changed", name))
    elif fate == "edit":
        result = draw(TYPE)
        if result != old[0]:
            changes.append(("breaking", "return_type_changed", name))
        for index, (type_, label) in enumerate(parameters):
            new[index] = draw(st.just(type_) | TYPE), draw(st.sampled_from([label, label + "x"]))
            if new[index][0] != type_:
                changes.append(("breaking", "parameter_type_changed", name))
            if new[index][1] != label:
                changes.append(("additive", "parameter_renamed", name))
    return old, (result, new), changes


def write_function(draw, noun, name, signature):
    result, parameters = signature
    listed = f",{draw(GAP)}".join(
        f"{draw(st.sampled_from(TYPES[type_]))} {label}" for type_, label in parameters
    )
    declarator = f"(*{name})" if noun == "callback" else name
    typedef = "typedef " if noun == "callback" else ""
    return f"{typedef}{TYPES[result][0]}{draw(GAP)}{declarator}({listed or 'void'});"


def plant_in_enum(draw, name):
    """Enumerators are numbered by position, so an insertion or a removal moves the later ones."""
    fates = ["keep", *draw(st.lists(st.sampled_from(["keep", "add", "remove"]), max_size=5))]
    old = [f"{name}_{i}" for i, fate in enumerate(fates) if fate != "add"]
    new = [f"{name}_{i}" for i, fate in enumerate(fates) if fate != "remove"]
    changes = [("additive", "enumerator_added", each) for each in new if each not in old]
    for value, each in enumerate(old):
        if each not in new:
            changes.append(("breaking", "enumerator_removed", each))
        elif new.index(each) != value:
            changes.append(("breaking", "value_changed", each))
    return [f"typedef enum {{ {', '.join(each)} }} {name};" for each in (old, new)], changes


@st.composite
def header_pairs(draw):
    sides, planted = ([], []), []
    nouns = draw(st.lists(st.sampled_from(["function", "callback", "enum"]), max_size=8))
    for number, noun in enumerate(nouns):
        name = f"T_D{number}"
        if noun == "enum":
            texts, changes = plant_in_enum(draw, name)
        else:
            *signatures, changes = plant_in_function(draw, noun, name)
            texts = [write_function(draw, noun, name, each) if each else "" for each in signatures]
        planted += changes
        for side, text in zip(sides, texts, strict=True):
            side.append(text)
    old, new = ("struct T_Box;" + draw(GAP).join(draw(st.permutations(side))) for side in sides)
    return old, new, planted


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(pair=header_pairs())
def test_drift_finds_exactly_the_planted_changes(tmp_path_factory, pair):
    old, new, planted = pair
    directory = tmp_path_factory.getbasetemp() / "planted"
    drift = compare(parse_body(directory, old), parse_body(directory, new))
    found = Counter((change.severity, change.kind, change.name) for change in drift.changes)
    assert found == Counter((severity, kind, expand(name)) for severity, kind, name in planted)
