"""Everything that a user sends has a limit, and real inputs fit within the limits."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from tests.support.samples import lines, parts, refusal, tarred, work_of, zipped
from uace import Options
from uace.contract.attributions import AttributionOptions
from uace.contract.methods import Strict
from uace.contract.rules import GateRequest
from uace.inputs.archive import open_archive
from uace.inputs.concepts import read_concepts
from uace.inputs.expected import read_expected
from uace.inputs.image_names import candidates
from uace.limits import Limits
from uace.results.classes import choose_classes
from uace_service.routes.browser.labels import SentMarks

INPUTS = [Options, AttributionOptions, GateRequest, SentMarks]
IMAGENET_21K = [f"n{index:08}, a common name, another common name, Genus species" for index in range(21_843)]


def unbounded(schema, definitions, place="", inside=()):
    """Yield each place in a JSON schema that takes a value of any length, or nested to any depth."""
    children = []
    kind = schema.get("type")
    if name := schema.get("$ref", "").rpartition("/")[2]:
        yield from [place] if name in inside else unbounded(definitions[name], definitions, place, (*inside, name))
    elif "anyOf" in schema:
        children = [("", choice) for choice in schema["anyOf"]]
    elif "enum" in schema or "const" in schema or kind in ("integer", "number", "boolean", "null"):
        pass
    elif kind == "array" and "maxItems" in schema:
        children = [("[]", item) for item in schema.get("prefixItems") or [schema["items"]]]
    elif kind == "object" and "properties" in schema and schema.get("additionalProperties") is False:
        children = [(f".{key}", value) for key, value in schema["properties"].items()]
    elif kind == "object" and "maxProperties" in schema:
        (values,) = schema.get("patternProperties", {}).values() or [schema["additionalProperties"]]
        children = [(".<key>", {"type": "string"} | schema.get("propertyNames", {})), (".*", values)]
    elif not (kind == "string" and "maxLength" in schema):
        yield place
    for step, child in children:
        yield from unbounded(child if isinstance(child, dict) else {}, definitions, place + step, inside)


def unbounded_in(kind):
    schema = TypeAdapter(kind).json_schema()
    return list(unbounded(schema, schema.get("$defs", {})))


@pytest.mark.parametrize("kind", INPUTS)
def test_every_list_string_and_mapping_of_a_request_has_a_limit(kind):
    assert unbounded_in(kind) == []


def test_a_field_without_a_limit_is_noticed():
    class Careless(Options):
        words: list[int]
        text: str
        mapping: dict[str, int]
        inner: "Careless | None"

    assert unbounded_in(Careless) == [".words", ".text", ".mapping", ".inner"]


@pytest.mark.parametrize("kind", INPUTS)
def test_every_list_of_a_request_stops_at_its_first_fault(kind):
    def lists(node):
        if isinstance(node, dict) and node.get("type") == "list":
            yield node
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from lists(child)

    adapter = TypeAdapter(kind)
    adapter.rebuild()
    assert [found for found in lists(adapter.core_schema) if not found.get("fail_fast")] == []


def test_the_classes_of_imagenet_21k_fit():
    options = Options.parse(json.dumps({"model": {"class_names": IMAGENET_21K}, "classes": IMAGENET_21K[::-1]}))
    assert choose_classes(options, None, 21_843, 100, Limits())[1] == list(range(21_843))
    table = lines([";".join(["image", *IMAGENET_21K]), "a.png" + ";0.5" * 21_843])
    assert read_expected(io.BytesIO(table), Limits()).columns == IMAGENET_21K


@pytest.mark.parametrize("form", [lines, lambda names: json.dumps({name: [name] for name in names}, indent=1).encode()])
def test_the_longest_concept_list_fits(form):
    names = [f"a concept, number {index}" if index % 2 else f"concept {index}" for index in range(25_000)]
    assert read_concepts(io.BytesIO(form(names)), Limits()).names == names


def test_brackets_and_commas_in_strings_are_not_counted():
    images = ['[{:,"\\' * 20 + f"{index}.png" for index in range(30_000)]
    rule = {"expect": "relied_on", "concept": "a", "present": images, "absent": ["b"]}
    assert Options.parse(json.dumps({"gates": [rule]})).gates[0].present == images


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_a_path_may_be_100_folders_deep_and_4096_characters_long(pack):
    def names(name):
        with open_archive(io.BytesIO(pack({name: b""})), Limits()) as archive:
            return [image.name for image in archive.images]

    for longest, more in (("a/" * 100 + "1.png", "a/"), ("a" * 4092 + ".png", "a")):
        assert names(longest) == [longest]
        assert refusal(names, more + longest).code == "invalid_dataset"


def test_an_activations_file_cannot_name_a_deeper_path():
    images = [f"{'a/' * 101}{index}.png" for index in range(120)]
    assert "100 folders" in refusal(work_of, **parts(images=images)).detail


PATHS = st.lists(st.lists(st.sampled_from(["a", "b", "a0", "0a", "-a"]), min_size=1, max_size=4).map("/".join))


@given(PATHS, PATHS)
def test_paths_match_by_their_endings(wanted, offered):
    def matches(name):
        same = [at for at, other in enumerate(offered) if other == name]
        longer = [at for at, other in enumerate(offered) if other.endswith(f"/{name}")]
        ending = max((other for other in offered if name.endswith(f"/{other}")), key=len, default=None)
        return same or longer or [at for at, other in enumerate(offered) if other == ending]

    assert candidates(wanted, offered) == list(map(matches, wanted))


def test_every_option_and_limit_has_a_description():
    models = [Limits, Strict]
    for model in models:
        models += [] if model is Limits else model.__subclasses__()
    ours = [model for model in models if model.__module__.startswith("uace.")]
    fields = {f"{model.__name__}.{name}": field for model in ours for name, field in model.model_fields.items()}
    assert "Rule.min_r2" in fields
    assert [name for name, field in fields.items() if not field.description] == []
